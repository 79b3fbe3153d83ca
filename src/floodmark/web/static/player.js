// The player shows a recorded story. Everything on screen follows from the position, in ms.

const story = DATA.story;
const TRANSITION_MS = { change: 1000, tick: 170 };
const MOST_MOTION_MS = 6500;
const READING_MS = { least: 3200, perWord: 250 };
const reducesMotion = matchMedia("(prefers-reduced-motion: reduce)").matches;

const withoutTimers = (shot) =>
  JSON.stringify(shot, (key, value) => (["session", "lag", "time_ms"].includes(key) ? null : value));

// Real changes get time to be seen, and stretches in which only timers run are hurried.
function pace(scene) {
  const looks = scene.shots.map(withoutTimers);
  const durations = looks.slice(1).map((look, i) => (look === looks[i] ? TRANSITION_MS.tick : TRANSITION_MS.change));
  const squeeze = Math.min(1, MOST_MOTION_MS / (durations.reduce((a, b) => a + b, 0) || 1));
  let end = 0;
  scene.ends = durations.map((ms) => (end += ms * squeeze));
  return end;
}

let length = 0;
const steps = story.lanes[0].scenes.map((_, index) => {
  const scenes = story.lanes.map((lane) => lane.scenes[index]);
  const words = [...new Set(scenes.map((scene) => scene.caption.en))].join(" ").split(" ").length;
  const motion = Math.max(...scenes.map(pace));
  const start = length;
  length += Math.round(Math.max(motion + 1400, READING_MS.least, words * READING_MS.perWord));
  return { scenes, start, end: length };
});

const highest = Math.max(
  ...steps.flatMap((step) => step.scenes).flatMap((scene) => scene.shots)
    .flatMap((shot) => shot.frame.columns.map((column) => column.end ?? 0)));
const range = { low: 0, high: Math.max(highest, 6) };

function withClients({ frame, producer, consumers }) {
  const { value, acks, result } = producer;
  const outcome =
    result === "waiting" ? [`${value}: ${t("waiting")} …`]
    : result === "unknown" ? [`? ${value}: ${t("no answer")}`, "harm"]
    : /^\d+$/.test(result) ? [`✓ ${value}`, "good"]
    : [`✕ ${result}`, "harm small"];
  const differ = new Set(consumers.map((each) => each.value).filter(Boolean)).size > 1;
  return {
    frame,
    producer: { title: `${t("Producer")}, acks=${acks}`, line: outcome[0], tone: outcome[1] },
    consumers: consumers.map(({ name, position, offset, value }) => ({
      title: t("Consumer {0}", name),
      line: !value ? (position ? t("read to {0}", position - 1) : "")
        : consumers.length > 1 ? t("{0} is “{1}”", offset, value)
        : t("read to {0}", position - 1) + (offset === position - 1 ? `: “${value}”` : ""),
      tone: differ ? "harm bold" : consumers.length > 1 ? "" : "soft",
    })),
    read: consumers.at(-1)?.position,
  };
}

const isAboutGroup = story.lanes[0].scenes[0].shots[0].group != null;

const drawBetween = (before, after, progress) =>
  isAboutGroup ? drawGroup(before.group, after.group, progress)
  : drawPicture(withClients(before), withClients(after), progress, range);

function drawScene(scene, elapsed) {
  const index = scene.ends.findIndex((end) => elapsed < end);
  if (index < 0) return drawBetween(scene.shots.at(-1), scene.shots.at(-1), 1);
  const began = scene.ends[index - 1] ?? 0;
  const progress = reducesMotion ? 1 : (elapsed - began) / (scene.ends[index] - began);
  return drawBetween(scene.shots[index], scene.shots[index + 1], progress);
}

let position = 0;
let playing = true;
let parts;

const stepAt = (ms) => Math.max(steps.findLastIndex((step) => step.start <= ms), 0);

function layOut() {
  const lanes = story.lanes.map((lane) => ({
    title: lane.title[language],
    picture: html("div"),
    caption: html("p", { class: "caption", "aria-live": "polite" }),
  }));
  parts = {
    lanes,
    shared: html("p", { class: "caption", "aria-live": "polite" }),
    moral: html("section", { class: "moral", "aria-live": "polite" }),
    play: html("button", { class: "primary", onclick: toggle }),
    scrub: html("input", {
      type: "range", min: 0, max: length, "aria-label": t("Position"),
      oninput: (event) => seek(Number(event.target.value)),
    }),
    counter: html("span", { class: "soft counter" }),
  };
  const links = Object.entries(DATA.stories).map(([name, title]) =>
    html("a", { href: name, title: title[language], "aria-current": name === story.name && "page" }, name));
  document.querySelectorAll("header, main").forEach((element) => element.remove());
  document.body.append(
    pageHeader(layOut, links),
    html("main", { class: `story lanes-${lanes.length}` },
      html("h1", {}, story.title[language]),
      html("div", { class: "lanes" },
        lanes.map((lane) => html("section", {}, lane.title && html("h2", {}, lane.title), lane.picture, lane.caption))),
      parts.shared,
      parts.moral,
      html("div", { class: "transport" },
        parts.play,
        html("button", { onclick: () => stepBy(-1), "aria-label": t("Previous step") }, "‹"),
        html("button", { onclick: () => stepBy(1), "aria-label": t("Next step") }, "›"),
        parts.scrub,
        parts.counter),
      isAboutGroup ? groupLegend() : legend(),
      html("p", { class: "soft note" },
        t("Played by the real broker code in a simulator, not to scale in time. Keys: space plays, ← and → step."))));
  draw();
}

const say = (element, text) => element.textContent === text || (element.textContent = text);
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

function draw() {
  const index = stepAt(position);
  const { scenes, start } = steps[index];
  const hasEnded = position >= length;
  const captions = scenes.map((scene) => scene.caption[language]);
  const isShared = new Set(captions).size === 1;
  parts.lanes.forEach((lane, number) => {
    const scene = scenes[number];
    const showing = `${index} ${Math.min(position - start, scene.ends.at(-1) ?? 0)}`;
    if (lane.showing !== showing) fill(lane.picture, drawScene(scene, position - start));
    lane.showing = showing;
    say(lane.caption, isShared ? "" : captions[number]);
  });
  say(parts.shared, isShared && !hasEnded ? captions[0] : "");
  if (hasEnded !== parts.moral.hasChildNodes()) fill(parts.moral, hasEnded && withCode(story.moral[language]));
  say(parts.play, t(hasEnded ? "Replay" : playing ? "Pause" : "Play"));
  say(parts.counter, `${index + 1} / ${steps.length}`);
  parts.scrub.value = position;
}

function seek(ms) {
  playing = false;
  position = Math.min(Math.max(ms, 0), length);
  draw();
}

// The arrow keys and buttons stop at the end of a step, where its outcome is shown.
function stepBy(count) {
  const index = stepAt(position);
  const isResting = position >= steps[index].end - 1;
  const wanted = position >= length ? steps.length + count : index + (count > 0 && !isResting ? 0 : count);
  seek(wanted >= steps.length ? length : steps[Math.max(wanted, 0)].end - 1);
}

function toggle() {
  if (position >= length) position = 0;
  playing = !playing;
  draw();
}

addEventListener("keydown", (event) => {
  const keys = { ArrowLeft: () => stepBy(-1), ArrowRight: () => stepBy(1), Home: () => seek(0), End: () => seek(length) };
  if (!event.target.closest("button")) keys[" "] = toggle;
  if (event.target.closest("input")) {
    keys.ArrowLeft = () => seek(position - 250);
    keys.ArrowRight = () => seek(position + 250);
  }
  if (keys[event.key] && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    keys[event.key]();
  }
});

let lastTick = performance.now();
setInterval(() => {
  const now = performance.now();
  if (playing && !document.hidden) {
    position = Math.min(position + now - lastTick, length);
    playing = position < length;
    draw();
  }
  lastTick = now;
}, 25);

layOut();
