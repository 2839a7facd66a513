// Draws the page from its data. Text from a run only ever becomes a text node.

const data = JSON.parse(document.getElementById("data").textContent);
const runs = data.runs;
const alone = runs.length === 1;
const tip = document.getElementById("tip");
const options = { smooth: true, logarithmic: false, focus: null };
const redraws = [];

const COLOURS = ["#2f6fde", "#e8710a", "#2f9e6e", "#d9448b", "#8a5cd6", "#12a5b8", "#b8960c", "#a1603a"];
const USES = {
  queued: "in the queue",
  overhead: "starting and stopping",
  kept: "training, kept",
  lost: "lost work",
};

const sharedPrefix = runs[0].name.slice(0, runs[0].name.lastIndexOf("/") + 1);
const sharesPrefix = runs.every((run) => run.name.startsWith(sharedPrefix));
for (const [index, run] of runs.entries()) {
  run.colour = COLOURS[index] ?? "#98a1b0";
  run.short = sharesPrefix ? run.name.slice(sharedPrefix.length) : run.name;
  run.shown = true;
}

// Elements

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2))
    if (child !== null && child !== false && child !== "") node.append(child);
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const faint = (text) => html("span", { class: "faint" }, text);
const swatch = (colour) => html("span", { class: "swatch", style: `background: ${colour}` });
const stateOf = (run) =>
  html("span", { class: `state ${run.state}` }, run.state + (run.checked ? "" : " (unchecked)"));

function section(title, aside, ...content) {
  const heading = html(
    "div",
    { class: "line heading" },
    html("h2", {}, title),
    html("div", { class: "line" }, aside),
  );
  return html("section", {}, heading, content);
}

function showTip(event, ...lines) {
  tip.replaceChildren(...lines.map((line) => html("div", {}, line)));
  tip.hidden = false;
  const left =
    event.clientX + 14 + tip.offsetWidth < innerWidth
      ? event.clientX + 14
      : event.clientX - 14 - tip.offsetWidth;
  tip.style.left = `${Math.max(4, left)}px`;
  tip.style.top = `${Math.max(4, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4))}px`;
}

function hideTip() {
  tip.hidden = true;
}

const withTip = (...lines) => ({
  onpointermove: (event) => showTip(event, ...lines),
  onpointerleave: hideTip,
});

function redraw() {
  for (const draw of redraws) draw();
}

// Words

function number(value, digits = 5) {
  if (value === null) return "nan";
  const magnitude = Math.abs(value);
  const short = Number(value.toPrecision(digits));
  return magnitude !== 0 && (magnitude < 1e-3 || magnitude >= 1e7)
    ? short.toExponential().replace("e+", "e")
    : String(short);
}

function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

const memory = (bytes) =>
  bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)}M` : `${number(bytes / 2 ** 30, 3)}G`;
const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(share < 1 ? 1 : 0)} %`);
const moment = (time) =>
  new Date(1000 * time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
const setting = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? "–"));
const sum = (of) => runs.reduce((total, run) => total + of(run), 0);
const curveOf = (run, name) => run.curves.find((curve) => curve.name === name);
const scoreTitle = data.rank_by === "best" ? `best ${data.metric}` : data.metric;
// It is null if the value was not finite, and undefined if the run has logged none.
const score = (run) => run.score ?? (curveOf(run, data.metric) ? null : undefined);

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

// The top of the page

function header() {
  const counts = new Map();
  for (const run of runs) counts.set(run.state, (counts.get(run.state) ?? 0) + 1);
  const states = [...counts].map(([state, count]) =>
    html("span", { class: `state ${state}` }, `${count} ${state}`),
  );
  return html(
    "header",
    {},
    html("div", { class: "line" }, html("h1", {}, data.title), alone ? stateOf(runs[0]) : states),
    alone && html("p", {}, runs[0].explanation),
    html("p", { class: "faint" }, `As of ${moment(data.time)}`),
  );
}

function figures() {
  const figure = (label, value, note) =>
    html("div", { class: "card" }, faint(label), html("div", { class: "figure" }, value), faint(note));
  const best = runs[0];
  const allocated = sum((run) => run.seconds.allocated);
  const faults = sum((run) => run.faults.length);
  const lostSteps = sum((run) => run.lost_steps);
  return html(
    "section",
    { class: "figures" },
    score(best) !== undefined &&
      figure(
        alone ? scoreTitle : `best ${data.metric}`,
        number(score(best)),
        alone ? `at step ${best.step}` : best.short,
      ),
    figure(
      "kept progress",
      percent(allocated > 0 ? sum((run) => run.time.kept) / allocated : null),
      "of allocated time",
    ),
    figure(
      "GPU-hours",
      number(
        sum((run) => run.gpu_hours),
        3,
      ),
      `${duration(allocated)} allocated`,
    ),
    figure(
      "lost work",
      duration(sum((run) => run.seconds.lost)),
      `${lostSteps} steps, ${faults} interruption${faults === 1 ? "" : "s"}`,
    ),
    figure(
      "in the queue",
      duration(sum((run) => run.seconds.queued)),
      alone ? `${best.attempts} attempt${best.attempts === 1 ? "" : "s"}` : "all runs together",
    ),
  );
}

// The table of runs

function runRow(run, columns) {
  const toggle = (event) => {
    run.shown = event.target.checked;
    redraw();
  };
  const focus = (on) => () => {
    options.focus = on;
    redraw();
  };
  const box = html("input", { type: "checkbox", style: `accent-color: ${run.colour}`, onchange: toggle });
  box.checked = run.shown;
  const cells = columns
    .slice(1)
    .map(({ value, show }) => (value(run) === undefined ? "–" : show(value(run), run)));
  return html(
    "tr",
    { onpointerenter: focus(run), onpointerleave: focus(null) },
    html("td", { title: run.run_dir }, html("label", {}, box, run.short)),
    cells.map((cell) => html("td", typeof cell === "string" ? { title: cell } : {}, cell)),
  );
}

function runTable() {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.settings)))].sort();
  const columns = [
    { title: "run", value: (run) => run.name },
    { title: scoreTitle, value: score, show: (value) => number(value) },
    ...keys.map((key) => ({ title: key, value: (run) => run.settings[key], show: setting })),
    { title: "state", value: (run) => run.state, show: (_, run) => stateOf(run) },
    { title: "step", value: (run) => run.step ?? undefined, show: String },
    { title: "attempts", value: (run) => run.attempts, show: String },
    { title: "kept", value: (run) => run.kept_share, show: percent },
    { title: "peak memory", value: (run) => run.peak_memory_bytes ?? undefined, show: memory },
    { title: "GPU-hours", value: (run) => run.gpu_hours, show: (value) => number(value, 3) },
  ];
  const body = html(
    "tbody",
    {},
    runs.map((run) => runRow(run, columns)),
  );
  const sortBy = (column) => () => {
    column.direction = -(column.direction ?? -1);
    const compare = (a, b) =>
      typeof a === "number" && typeof b === "number"
        ? a - b
        : setting(a).localeCompare(setting(b), "en", { numeric: true });
    const sorted = [...runs].sort((a, b) => column.direction * compare(column.value(a), column.value(b)));
    body.replaceChildren(...sorted.map((run) => runRow(run, columns)));
  };
  const titles = columns.map((column) =>
    html("th", {}, html("button", { onclick: sortBy(column) }, column.title)),
  );
  const table = html("table", { id: "runs" }, html("thead", {}, html("tr", {}, titles)), body);
  return section(
    "Runs, and the settings that differ",
    [],
    html("div", { class: "card table scroll" }, table),
  );
}

function groupTable() {
  if (data.groups.length === 0) return null;
  const keys = Object.keys(data.groups[0].params);
  const short = (name) => runs.find((run) => run.name === name).short;
  const rows = data.groups.map((group) => [
    group.mean === null ? "–" : number(group.mean),
    group.spread === null ? "–" : `± ${number(group.spread, 2)}`,
    ...keys.map((key) => setting(group.params[key])),
    String(group.pruned),
    group.points.map(short).join(" "),
  ]);
  const row = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, { title: cell }, cell)),
    );
  const table = html(
    "table",
    { id: "groups" },
    html("thead", {}, row("th", [`mean ${scoreTitle}`, "spread", ...keys, "pruned", "points"])),
    html(
      "tbody",
      {},
      rows.map((cells) => row("td", cells)),
    ),
  );
  return section("Groups, best first", [], html("div", { class: "card table scroll" }, table));
}

// Curves. A point is [step, mean], with the lowest and highest value if it stands for several.

function roundTicks(low, high, count) {
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  return Array.from(
    { length: Math.min(20, Math.floor(high / gap) - first + 1) },
    (_, i) => (first + i) * gap,
  );
}

// The left, right, top and bottom edges of a chart, inside its labels.
function plotArea(image) {
  return [52, image.clientWidth - 14, 8, image.clientHeight - 20];
}

function gridLines(image, ticks, y, label) {
  const [left, right] = plotArea(image);
  return ticks.map((tick) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, label(tick)),
  ]);
}

function valueAxis(values, top, bottom) {
  const logarithmic = options.logarithmic && values.some((value) => value > 0);
  const scale = logarithmic ? Math.log10 : (value) => value;
  let [low, high] = extent(values.filter((value) => !logarithmic || value > 0).map(scale));
  const margin = 0.05 * (high - low || Math.abs(high) || 1);
  [low, high] = [low - margin, high + margin];
  let ticks = logarithmic
    ? roundTicks(10 ** low, 10 ** high, 5).filter((tick) => tick > 0)
    : roundTicks(low, high, 5);
  if (logarithmic && high - low > 1) {
    const powers = roundTicks(Math.floor(low), high, Math.min(5, high - Math.floor(low))).map(
      (power) => 10 ** power,
    );
    ticks = powers
      .flatMap((power) => (high - low < 3 ? [power, 3 * power] : [power]))
      .filter((tick) => scale(tick) >= low && scale(tick) <= high);
  }
  const place = (value) =>
    Math.min(
      bottom,
      Math.max(top, bottom - ((scale(value) - low) / (high - low)) * (bottom - top) || bottom),
    );
  return { place, ticks };
}

// Joins neighbours, so that noise does not hide one curve behind another.
function thinned(points, most) {
  const size = options.smooth ? Math.ceil(points.length / most) : 1;
  const mean = (group, index) => group.reduce((total, point) => total + point[index], 0) / group.length;
  return Array.from({ length: Math.ceil(points.length / Math.max(size, 1)) }, (_, index) => {
    const group = points.slice(index * size, (index + 1) * size);
    return [mean(group, 0), mean(group, 1), ...extent(group.flatMap((point) => point.slice(1)))];
  });
}

function drawLine({ run, points }, x, y) {
  const path = (index, list) =>
    list.map((point) => `${x(point[0]).toFixed(1)},${y(point[index]).toFixed(1)}`).join("L");
  const dimmed = options.focus?.shown && options.focus !== run;
  return svg(
    "g",
    { class: dimmed ? "dimmed" : "" },
    alone &&
      svg("path", {
        class: "band",
        fill: run.colour,
        d: `M${path(3, points)}L${path(2, [...points].reverse())}Z`,
      }),
    svg("path", { class: "curve", stroke: run.colour, d: `M${path(1, points)}` }),
    points.length <= 12 &&
      points.map((point) => svg("circle", { cx: x(point[0]), cy: y(point[1]), r: 2.5, fill: run.colour })),
  );
}

function valuesAt(lines, step) {
  const nearest = (points) =>
    points.reduce((a, b) => (Math.abs(b[0] - step) < Math.abs(a[0] - step) ? b : a));
  const focused = lines.slice(0, COLOURS.length).map(({ run, points }) => ({ run, point: nearest(points) }));
  return focused.map(({ run, point }) => [
    swatch(run.colour),
    alone ? "" : `${run.short}  `,
    html("b", {}, number(point[1])),
    faint(` at step ${Math.round(point[0])}`),
  ]);
}

function drawChart(image, name) {
  const lines = runs
    .filter((run) => run.shown)
    .map((run) => ({ run, points: thinned(curveOf(run, name)?.points ?? [], image.clientWidth / 4) }))
    .filter((line) => line.points.length > 0);
  image.replaceChildren();
  if (lines.length === 0) return;
  const points = lines.flatMap((line) => line.points);
  const [left, right, top, bottom] = plotArea(image);
  let [first, last] = extent(lines.flatMap(({ run }) => curveOf(run, name).points.map((point) => point[0])));
  if (first === last) [first, last] = [first - 1, last + 1];
  const x = (step) => left + ((step - first) / (last - first)) * (right - left);
  const { place: y, ticks } = valueAxis(
    points.flatMap((point) => (alone ? point.slice(1) : [point[1]])),
    top,
    bottom,
  );
  const steps = roundTicks(first, last, Math.max(2, (right - left) / 55)).filter(Number.isInteger);
  const upright = (kind, at) => svg("line", { class: kind, x1: at, x2: at, y1: top, y2: bottom });
  const faults = alone
    ? runs[0].faults.filter(({ step }) => step !== null && step >= first && step <= last)
    : [];
  const cursor = upright("cursor", -10);
  const moveCursor = (at) => fill(cursor, { x1: at, x2: at }, []);
  fill(image, {}, [
    gridLines(image, ticks, y, number),
    steps.map((step) =>
      svg(
        "text",
        { x: x(step), y: bottom + 16, "text-anchor": "middle" },
        last >= 1e4 && step !== 0 ? `${step / 1000}k` : String(step),
      ),
    ),
    faults.map(({ step }) => upright("fault-line", x(step))),
    [...lines].reverse().map((line) => drawLine(line, x, y)),
    cursor,
  ]);
  image.onpointermove = (event) => {
    const at = Math.min(right, Math.max(left, event.clientX - image.getBoundingClientRect().left));
    moveCursor(at);
    showTip(event, ...valuesAt(lines, first + ((at - left) / (right - left)) * (last - first)));
  };
  image.onpointerleave = () => {
    moveCursor(-10);
    hideTip();
  };
}

function charts() {
  const names = [...new Set(runs.flatMap((run) => run.curves.map((curve) => curve.name)))];
  const order = (name) =>
    [name === data.metric, name.includes("loss"), name.includes("acc"), name !== "epoch", true].indexOf(true);
  names.sort((a, b) => order(a) - order(b));
  if (names.length === 0) {
    return section(
      "Metrics",
      [],
      html("div", { class: "card faint" }, "None were logged. run_client.log(step, loss=loss) adds them."),
    );
  }
  const cards = names.map((name) => {
    const image = svg("svg", { role: "img", "aria-label": `${name} by step` });
    redraws.push(() => drawChart(image, name));
    const broken = sum((run) => curveOf(run, name)?.not_finite ?? 0);
    const note = [alone && number(curveOf(runs[0], name).last), broken > 0 && `${broken} not finite`]
      .filter(Boolean)
      .join(", ");
    return html(
      "div",
      { class: "card" },
      html("div", { class: "line heading" }, html("h3", {}, name), faint(note)),
      image,
    );
  });
  const choice = (id, words) => {
    const toggle = (event) => {
      options[id] = event.target.checked;
      redraw();
    };
    const box = html("input", { type: "checkbox", id, onchange: toggle });
    box.checked = options[id];
    return html("label", {}, box, ` ${words}`);
  };
  return section(
    "Metrics by step",
    [choice("smooth", "smooth"), choice("logarithmic", "log scale")],
    html("div", { class: "charts" }, cards),
  );
}

// The metric against each swept setting

// Positive numbers that span more than a factor of 20 get a logarithmic axis, and all else one with a place for each value.
function settingAxis(values, left, right) {
  const distinct = [...new Map(values.map((value) => [setting(value), value])).values()];
  const along = (share) => left + (0.05 + 0.9 * share) * (right - left);
  if (distinct.length <= 6 || !distinct.every(Number.isFinite)) {
    const names = distinct.sort((a, b) => a - b || setting(a).localeCompare(setting(b))).map(setting);
    const place = (value) => along((names.indexOf(setting(value)) + 0.5) / names.length);
    return { place, ticks: distinct.length <= 12 ? distinct : [] };
  }
  const [low, high] = extent(distinct);
  const logarithmic = low > 0 && high / low > 20;
  const scale = logarithmic ? Math.log10 : (value) => value;
  const ticks = roundTicks(scale(low), scale(high), logarithmic ? Math.min(5, scale(high / low)) : 5);
  return {
    place: (value) => along((scale(value) - scale(low)) / (scale(high) - scale(low))),
    ticks: ticks.map((tick) => Number((logarithmic ? 10 ** tick : tick).toPrecision(6))),
  };
}

function drawAgainstSetting(image, key) {
  const shown = runs.filter((run) => run.shown && Number.isFinite(run.score));
  image.replaceChildren();
  if (shown.length === 0) return;
  const [left, right, top, bottom] = plotArea(image);
  const across = settingAxis(
    shown.map((run) => run.params[key]),
    left,
    right,
  );
  const { place: y, ticks } = valueAxis(shown.map(score), top, bottom);
  const dot = (run) =>
    svg("circle", {
      class: options.focus?.shown && options.focus !== run ? "dimmed" : "",
      cx: across.place(run.params[key]),
      cy: y(run.score),
      r: 4,
      stroke: run.colour,
      fill: run.state === "pruned" ? "transparent" : run.colour,
      ...withTip(
        `${run.short}, ${run.state}`,
        `${key} ${setting(run.params[key])}`,
        `${scoreTitle} ${number(run.score)}`,
      ),
    });
  fill(image, {}, [
    gridLines(image, ticks, y, number),
    across.ticks.map((tick) =>
      svg(
        "text",
        { x: across.place(tick), y: bottom + 16, "text-anchor": "middle" },
        Number.isFinite(tick) ? number(tick, 3) : setting(tick).slice(0, 12),
      ),
    ),
    [...shown].reverse().map(dot),
  ]);
}

function againstSettings() {
  if (data.swept_keys.length === 0 || !runs.some((run) => Number.isFinite(run.score))) return null;
  const cards = data.swept_keys.map((key) => {
    const image = svg("svg", { role: "img", "aria-label": `${scoreTitle} against ${key}` });
    redraws.push(() => drawAgainstSetting(image, key));
    return html("div", { class: "card" }, html("div", { class: "line heading" }, html("b", {}, key)), image);
  });
  return section(
    `${scoreTitle} against each setting`,
    runs.some((run) => run.state === "pruned") &&
      faint("A hollow point was pruned, and shows an earlier step."),
    html("div", { class: "charts", id: "against" }, cards),
  );
}

// The use of the nodes. Each measure is drawn from zero up to what the run could have used.

const MEASURES = [
  {
    title: "memory of the fullest node",
    field: "node_memory_bytes",
    limit: (all) => all.memory_limit_bytes,
    show: memory,
    summary: "peak",
  },
  {
    title: "CPUs of a rank",
    field: "cpu_percent",
    limit: (all) => 100 * all.cpus,
    show: (value) => String(Math.round(value) / 100),
    summary: "mean",
  },
  {
    title: "GPU busy",
    field: "gpu_percent",
    limit: () => 100,
    show: (value) => `${Math.round(value)} %`,
    summary: "mean",
  },
  {
    title: "GPU memory",
    field: "gpu_memory_bytes",
    limit: (all) => all.gpu_memory_total_bytes,
    show: memory,
    summary: "peak",
  },
  {
    title: "GPU power",
    field: "gpu_watts",
    limit: () => null,
    show: (value) => `${Math.round(value)} W`,
    summary: "mean",
  },
  {
    title: "lateness of the latest rank",
    field: "late_seconds",
    limit: () => null,
    show: (value) => `${number(1000 * value, 2)} ms`,
    summary: "peak",
  },
];

// The time axis leaves out the queue, so that a long wait does not squeeze the attempts.
function drawUsage(image, { field, limit, show }, run) {
  let total = 0;
  const all = run.usage_samples.map((sample) => {
    total += sample.seconds;
    return { ...sample, start: total - sample.seconds, end: total };
  });
  const samples = all.filter((sample) => sample[field] !== null);
  const highest = Math.max(limit(run.usage) ?? 0, ...samples.map((sample) => sample[field])) || 1;
  const [left, right, top, bottom] = plotArea(image);
  const x = (seconds) => left + (seconds / total) * (right - left);
  const y = (value) => bottom - (value / highest) * (bottom - top);
  const outline = samples.map((one) => `${x(one.start)},${y(one[field])}H${x(one.end)}`).join("L");
  const restarts = all.filter((sample, index) => index > 0 && sample.attempt !== all[index - 1].attempt);
  image.replaceChildren();
  fill(image, {}, [
    gridLines(image, [0, highest / 2, highest], y, (tick) => (tick ? show(tick) : "0")),
    svg("text", { x: left, y: bottom + 16 }, "start"),
    svg("text", { x: right, y: bottom + 16, "text-anchor": "end" }, `${duration(total)} of running`),
    restarts.map(({ start }) =>
      svg("line", { class: "fault-line", x1: x(start), x2: x(start), y1: top, y2: bottom }),
    ),
    svg("path", { class: "band", fill: run.colour, d: `M${outline}V${bottom}H${x(samples[0].start)}Z` }),
    svg("path", { class: "level", stroke: run.colour, d: `M${outline}` }),
  ]);
  image.onpointermove = (event) => {
    const at = event.clientX - image.getBoundingClientRect().left;
    const sample = samples.find((one) => x(one.end) >= at) ?? samples.at(-1);
    showTip(
      event,
      [html("b", {}, show(sample[field])), faint(sample.step === null ? "" : ` at step ${sample.step}`)],
      moment(sample.time),
    );
  };
  image.onpointerleave = hideTip;
}

function resources() {
  const run = runs[0];
  if (run.usage_samples.length === 0) return null;
  const cards = MEASURES.filter(({ field }) => run.usage[field] !== null).map((measure) => {
    const image = svg("svg", { class: "low", role: "img", "aria-label": `${measure.title} by time` });
    redraws.push(() => drawUsage(image, measure, run));
    const limit = measure.field !== "gpu_percent" && measure.limit(run.usage);
    const note = `${measure.summary} ${measure.show(run.usage[measure.field])}${limit ? ` of ${measure.show(limit)}` : ""}`;
    return html(
      "div",
      { class: "card" },
      html("div", { class: "line heading" }, html("b", {}, measure.title), faint(note)),
      image,
    );
  });
  const capital = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
  return section(
    "Use of the nodes",
    [],
    html("div", { class: "charts" }, cards),
    run.slow.slice(0, 5).map((text) => html("p", {}, capital(text))),
    run.usage_advice.map((text) => html("p", { class: "faint" }, `Advice: ${text}.`)),
  );
}

// Time

function timeUse() {
  const allocated = sum((run) => run.time.allocated);
  if (!(allocated > 0)) return null;
  const parts = {
    kept: "kept",
    startup: "start-up",
    saves: "saves",
    lost_steps: "lost steps",
    detection: "detection",
  };
  const shares = Object.entries(parts).map(([part, words]) => {
    const seconds = sum((run) => run.time[part]);
    return `${words} ${duration(seconds)} (${((100 * seconds) / allocated).toFixed(1)} %)`;
  });
  const waste = (run) => run.time.allocated - run.time.kept + run.time.queue;
  const worst = runs.reduce((one, other) => (waste(other) > waste(one) ? other : one));
  return html(
    "div",
    {},
    html("p", {}, `Allocated time: ${shares.join(", ")}.`),
    worst.advice &&
      html("p", { class: "faint" }, `Advice${alone ? "" : ` for ${worst.short}`}: ${worst.advice}.`),
  );
}

function timeline() {
  const [start, end] = extent(runs.flatMap((run) => run.spans.flatMap((span) => [span.start, span.end])));
  if (!(start < end)) return null;
  const share = (seconds) => `${(100 * seconds) / (end - start)}%`;
  const lane = (run) => [
    html("div", alone ? {} : { class: "lane-name" }, alone ? "" : run.short),
    html(
      "div",
      { class: alone ? "lane alone" : "lane" },
      run.spans.map((span) =>
        html("div", {
          class: "span",
          style: `left: ${share(span.start - start)}; width: ${share(span.end - span.start)}; background: var(--${span.use})`,
          ...withTip(`${USES[span.use]}: ${duration(span.end - span.start)}`, `from ${moment(span.start)}`),
        }),
      ),
      run.faults.map((fault) =>
        html("div", {
          class: "mark",
          style: `left: ${share(Math.min(fault.time, end) - start)}`,
          ...withTip(fault.detail, moment(fault.time)),
        }),
      ),
    ),
  ];
  const legend = Object.entries(USES).map(([use, words]) => html("span", {}, swatch(`var(--${use})`), words));
  const axis = html(
    "div",
    { class: "line axis faint" },
    html("span", {}, moment(start)),
    html("span", {}, `${duration(end - start)} later`),
  );
  return section(
    "Timeline",
    [legend, html("span", {}, swatch("var(--ink); width: 3px"), "interruption")],
    html(
      "div",
      { class: "card scroll" },
      html("div", { class: "lanes" }, runs.map(lane), html("div", {}), axis),
    ),
    timeUse(),
  );
}

function interruptions() {
  const faults = runs
    .flatMap((run) => run.faults.map((fault) => ({ run, ...fault })))
    .sort((a, b) => a.time - b.time);
  if (faults.length === 0) return null;
  const item = (fault) => {
    const where = [
      !alone && fault.run.short,
      `attempt ${fault.attempt}`,
      fault.step !== null && `step ${fault.step}`,
      moment(fault.time),
    ];
    return html(
      "div",
      {},
      html("p", {}, html("b", {}, `${fault.cause}  `), fault.detail),
      html("p", { class: "faint" }, where.filter(Boolean).join(" · ")),
      fault.hint && html("p", {}, fault.hint),
      fault.log_tail &&
        html(
          "details",
          {},
          html("summary", { class: "faint" }, "its last lines"),
          html("pre", {}, fault.log_tail),
        ),
    );
  };
  return section("Interruptions", [], html("div", { class: "card scroll" }, faults.map(item)));
}

function appendix() {
  const rows = Object.entries(data.settings).map(([key, value]) =>
    html("tr", {}, html("td", {}, key), html("td", {}, setting(value))),
  );
  const fold = (title, content) => html("details", { class: "card" }, html("summary", {}, title), content);
  return html(
    "section",
    { class: "stack" },
    fold(alone ? "Settings" : "Settings that all share", html("table", { class: "settings" }, rows)),
    runs[0].log_tail && fold("The end of rank 0's log", html("pre", {}, runs[0].log_tail)),
  );
}

document.title = `${data.title} · run report`;
fill(document.getElementById("page"), {}, [
  header(),
  figures(),
  !alone && runTable(),
  groupTable(),
  !alone && againstSettings(),
  timeline(),
  charts(),
  resources(),
  interruptions(),
  appendix(),
]);
redraw();
addEventListener("resize", redraw);
