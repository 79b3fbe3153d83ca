// These views show the cluster as a whole.

const POLL_MS = 2000;
const SLOW_POLL_MS = 10000;
const MOST_NAMED = 8;

function namedPartitions(names) {
  const links = names.slice(0, MOST_NAMED).map((name) => partitionLink(...name.split(/-(?=\d+$)/)));
  return html("span", { class: "row" }, links, names.length > MOST_NAMED && "…");
}

function healthSummary({ cluster: view, losses }) {
  const down = view.brokers.filter((broker) => !broker.running).map((broker) => broker.id);
  const offline = new Set(view.offline);
  const behind = view.under_replicated.filter((name) => !offline.has(name));
  const found = present([
    offline.size > 0 && asRow([badge("harm", t("{0} offline", offline.size)), namedPartitions(view.offline)]),
    losses > 0 && asRow([badge("harm", t("Lost records")), link(t("{0} in the ledger", losses), "losses")]),
    down.length > 0 && asRow(down.map((id) => badge("warn", t("Broker {0} is down", id)))),
    behind.length > 0 && asRow([badge("warn", t("{0} under-replicated", behind.length)), namedPartitions(behind)]),
  ]);
  return found.length ? found : asRow([badge("good", t("Healthy")), t("Every partition has a leader and all its replicas in sync.")]);
}

const asRow = (parts) => html("p", { class: "row" }, parts);

function topicHealth(topic) {
  if (topic.offline) return badge("harm", t("{0} offline", topic.offline));
  return topic.behind ? badge("warn", t("{0} under-replicated", topic.behind)) : badge("good", t("Healthy"));
}

function topicTable(topics, paging) {
  if (!topics.length) return empty("There are no topics yet.");
  const worstFirst = topics.toSorted((a, b) => !!b.offline - !!a.offline || !!b.behind - !!a.behind || a.name.startsWith("__") - b.name.startsWith("__"));
  return table(["Topic", "State", "Partitions", "Replicas"], worstFirst, (topic) => [
    topic.partitions === 1 ? link(topic.name, "partition", topic.name, 0) : link(topic.name, "topic", topic.name),
    topicHealth(topic), topic.partitions, topic.factor,
  ], paging);
}

function brokerTable({ cluster: view, conditions }) {
  const state = (broker) =>
    conditions[broker.id] ? badge("warn", t(conditions[broker.id])) : broker.running ? badge("good", t("up")) : badge("harm", t("down"));
  return table(["Broker", "State", "Address", "Rack", "Leaders", "Replicas"], view.brokers,
    (broker) => [broker.id, state(broker), broker.address, broker.rack, broker.leaders, broker.replicas]);
}

function newTopicForm() {
  const name = html("input", { required: true, value: "demo", maxlength: 249 });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await act("create", { topic: name.value.trim() })) location.hash = place("partition", name.value.trim(), 0);
  };
  return html("form", { class: "row", onsubmit }, field("New topic", name), html("button", {}, t("Create")));
}

function overviewView() {
  const paging = {};
  const status = live(() => call("overview"), (overview) => [
    panel(null, healthSummary(overview)),
    panel(t("Brokers"), brokerTable(overview)),
    panel(t("Topics"), topicTable(overview.topics, paging)),
  ], POLL_MS);
  return [
    html("h1", {}, t("Overview")),
    local
      ? html("div", { class: "beside" }, status,
          html("div", {}, panel(t("Break something"), brokerControls()), panel(null, newTopicForm())))
      : status,
  ];
}

function topicView(topic) {
  const paging = {};
  const rank = (each) => (each.leader == null ? 0 : each.isr.length < each.replicas.length ? 1 : 2);
  const states = () => [badge("harm", t("No leader")), badge("warn", t("Under-replicated")), badge("good", t("Healthy"))];
  const render = (partitions) =>
    table(["Partition", "State", "Leader", "Replicas", "ISR", ""], partitions.toSorted((a, b) => rank(a) - rank(b)), (each) => [
      partitionLink(topic, each.index), states()[rank(each)], each.leader, ids(each.replicas), ids(each.isr),
      link(t("Records"), "records", topic, each.index),
    ], paging);
  return [
    html("h1", {}, topic),
    html("div", { class: "beside" },
      panel(t("Partitions"), live(() => call("topic", { topic }), render, POLL_MS)),
      panel(t("Topic settings"), settingsForm(topic))),
  ];
}

function timelineView() {
  const paging = {};
  return [
    html("h1", {}, t("Timeline")),
    cluster.is_floodmark === false &&
      html("p", { class: "soft" }, t("Apache Kafka gives no history and no reasons. These changes were seen while a page was open.")),
    panel(null, live(() => call("changes"), (changes) => changeTable(changes, paging), POLL_MS)),
  ];
}

function groupsView() {
  const paging = new Map();
  const describe = (group) => {
    paging.set(group.group, paging.get(group.group) ?? {});
    return panel(group.group,
      asRow([
        badge(group.lag ? "warn" : "good", t("lag {0}", group.lag)),
        html("span", { class: "soft" }, [group.state, group.type, t("{0} member(s)", group.members.length)].filter(Boolean).join(" · ")),
      ]),
      table(["Partition", "Committed", "End", "Lag", "Member"], group.offsets,
        (each) => [partitionLink(each.topic, each.partition), each.committed, each.end, each.lag, each.member_id], paging.get(group.group)));
  };
  const render = ({ total, groups }) => [
    total ? groups.toSorted((a, b) => b.lag - a.lag).map(describe) : panel(null, empty("There are no consumer groups yet.")),
    total > groups.length && html("p", { class: "soft" }, t("The first {0} of {1}.", groups.length, total)),
  ];
  return [html("h1", {}, t("Groups")), live(() => call("groups"), render, 2 * POLL_MS)];
}

function auditView() {
  const paging = {};
  const render = (findings) =>
    findings.length
      ? table(["Severity", "Topic", "Group", "Finding", "Cure"], findings, (each) => [
          badge(each.severity === "serious" ? "harm" : "warn", t(each.severity)),
          each.topic && link(each.topic, "topic", each.topic), each.group && link(each.group, "groups"), each.problem, withCode(each.cure),
        ], paging)
      : empty("Nothing to report.");
  return [html("h1", {}, t("Audit")), panel(null, live(() => call("audit"), render, SLOW_POLL_MS))];
}

function lossesView() {
  const paging = [{}, {}];
  const tones = { possible: "warn", saved: "harm", expired: "harm", gone: "harm", untraced: "warn", harmless: "good" };
  const next = (loss) =>
    loss.replayed_to.length ? t("replayed to {0}", loss.replayed_to.join(", "))
    : loss.saved_on.length ? withCode(`floodmark losses replay ${loss.id}`)
    : loss.awaiting.length ? t("waits for broker {0}", ids(loss.awaiting)) : null;
  const list = (losses, view) =>
    table(["Time", "Partition", "State", "Offsets", "Records", "Cause", ""], losses.toReversed(), (loss) => [
      moment(Date.parse(loss.time)), partitionLink(loss.topic, loss.partition),
      badge(loss.committed ? tones[loss.status] : "plain", t(loss.committed && loss.status === "saved" ? "lost, and saved" : loss.status)),
      `${loss.first_offset} – ${loss.last_offset ?? "?"}`, loss.records, loss.cause, next(loss),
    ], view);
  const render = (losses) => {
    const isSerious = (loss) => loss.committed && loss.status !== "harmless";
    const [serious, others] = [losses.filter(isSerious), losses.filter((loss) => !isSerious(loss))];
    return [
      panel(t("Committed records"), serious.length ? list(serious, paging[0]) : empty("No committed record is known to be lost.")),
      others.length > 0 && panel(t("Uncommitted tails and harmless elections"), list(others, paging[1])),
    ];
  };
  return [html("h1", {}, t("Loss ledger")), live(() => call("losses"), render, 2 * POLL_MS)];
}

const storiesView = () => [
  html("h1", {}, t("Stories")),
  panel(null, table(["Story", "Shows"], Object.entries(DATA.stories), ([name, title]) => [html("a", { href: `/stories/${name}` }, name), title[language]])),
];
