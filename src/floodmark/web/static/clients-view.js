// This view shows each recent client, and the settings that it really uses.

Object.assign(CHINESE, {
  Clients: "客户端", Client: "客户端", Group: "消费组", Library: "客户端库", Idempotent: "幂等", Transactions: "事务", Isolation: "隔离级别",
  yes: "是", no: "否", "(others)": "（其他）",
  "No client has written, read or joined a group lately.": "最近没有客户端写入、读取或加入消费组。",
  "Apache Kafka cannot tell what its clients do.": "Apache Kafka 无法提供客户端的行为。",
  "Each row has the weakest settings that the client was seen to use.": "每行显示该客户端用过的最弱设置。",
});

function clientCells(client) {
  const yesOrNo = (value) => (value ? t("yes") : t("no"));
  const firstFew = (names, show) =>
    names.length ? html("span", { class: "row" }, names.slice(0, MOST_NAMED).map(show), names.length > MOST_NAMED && "…") : null;
  return [
    html("span", {}, client.client_id ?? t("(others)"), " ", html("span", { class: "soft" }, client.host)),
    client.library && [client.library, client.version].filter(Boolean).join(" "),
    client.acks && badge(client.acks === "all" ? "good" : "warn", client.acks),
    client.idempotent == null ? null : badge(client.idempotent ? "good" : "warn", yesOrNo(client.idempotent)),
    yesOrNo(client.transactions),
    client.isolation,
    firstFew(client.groups, (group) => link(group, "groups")),
    firstFew(client.topics, (topic) => link(topic, "topic", topic)),
  ];
}

function clientsView() {
  const paging = {};
  const headings = ["Client", "Library", "acks", "Idempotent", "Transactions", "Isolation", "Group", "Topics"];
  const render = (survey) => {
    if (!survey) return empty("Apache Kafka cannot tell what its clients do.");
    return [
      survey.clients.length
        ? [table(headings, survey.clients, clientCells, paging),
          html("p", { class: "soft" }, t("Each row has the weakest settings that the client was seen to use."))]
        : empty("No client has written, read or joined a group lately."),
      survey.gaps.map((gap) => html("p", { class: "soft" }, gap)),
    ];
  };
  // Idle times change with every poll, and would redraw the table under the user's selection.
  const load = async () => JSON.parse(JSON.stringify(await call("clients"), (key, value) => (key === "idle_ms" ? undefined : value)));
  return [html("h1", {}, t("Clients")), panel(null, live(load, render, 2 * POLL_MS))];
}
