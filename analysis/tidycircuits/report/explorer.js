// The explorer of circuits. explorer.py describes its data. Labels only ever become text nodes.

const COLOURS = { a: "#0072B2", b: "#D55E00", both: "#777777" };
const WIDTH = 800;
const MOST_LINES = 150; // of a whole circuit
const GOLDEN = (Math.sqrt(5) - 1) / 2;
const MOST_ROWS = 15; // of the table, while no node is chosen

function element(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "g", "path", "rect", "text", "line", "circle"].includes(tag);
  const made = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** What is known of each edge that either of the chosen conditions ever has. */
function edgesOf(setting, size, chosen) {
  const test = size.tested.find(({ pair }) => pair.every((one) => chosen.includes(one)));
  const different = new Map(test?.different.map(([i, largerIn, p]) => [i, { largerIn, p }]));
  const edges = setting.edges.map(([src, dst, port], i) => {
    const sides = chosen.map((condition) => ({
      count: size.counts[condition][i],
      draws: size.draws[condition],
      effect: setting.effects[condition]?.[i],
    }));
    const [inA, inB] = sides.map(({ count, draws }) => 2 * count >= draws && count > 0);
    return {
      src,
      dst,
      port,
      name: `${src} → ${dst}${port === "joint" ? "" : ` (${port})`}`,
      sides,
      whose: inA && inB ? "both" : inA ? "a" : inB ? "b" : null,
      stability: Math.max(...sides.map(({ count, draws }) => (count ? count / draws : 0))),
      strength: Math.max(...sides.map(({ effect }) => Math.abs(effect?.[0] ?? 0))),
      difference: different.get(i),
      lot: (i * GOLDEN) % 1, // breaks ties evenly over the model, where names would favour a0
    };
  });
  const found = edges.filter((edge) => edge.stability > 0);
  const interest = (edge) => (edge.difference ? 2 : 0) + edge.stability;
  found.sort((x, y) => y.strength - x.strength || interest(y) - interest(x) || x.lot - y.lot);
  return { edges: found, tested: test?.what };
}

const testedFirst = (x, y) => Boolean(y.difference) - Boolean(x.difference);

/** What is drawn of a large circuit. Shared edges are the strongest, but get only half the lines. */
function overviewOf(inCircuit) {
  const shared = inCircuit.filter((edge) => edge.whose === "both");
  const others = inCircuit.filter((edge) => edge.whose !== "both");
  others.sort(testedFirst);
  const first = others.slice(0, Math.max(MOST_LINES / 2, MOST_LINES - shared.length));
  return [...first, ...shared.slice(0, MOST_LINES - first.length)];
}

function counted(n, noun) {
  return `${n} ${noun}${n === 1 ? "" : "s"}`;
}

/** Each node's place: a row for each layer, with its heads and then its MLP a little higher. */
function layoutOf(setting) {
  const names = new Set(["input", "logits", ...setting.edges.flatMap(([src, dst]) => [src, dst])]);
  const nodes = [...names].map((name) => {
    const [, layer, head] = name.match(/^[am](\d+)(?:\.h(\d+))?$/) ?? [];
    return { name, layer: Number(layer ?? -1), head: Number(head ?? -1) };
  });
  const nLayers = Math.max(...nodes.map((node) => node.layer)) + 1;
  const nColumns = Math.max(...nodes.map((node) => node.head)) + 2;
  const step = { x: WIDTH / nColumns, y: Math.max(24, Math.min(64, 560 / (nLayers + 2))) };
  for (const node of nodes) {
    const isEnd = node.layer < 0;
    node.row = node.name === "logits" ? nLayers + 1 : node.layer + 1;
    node.x = isEnd ? WIDTH / 2 : ((node.head < 0 ? nColumns - 1 : node.head) + 0.5) * step.x;
    node.y = (nLayers + 1.6 - node.row - (isEnd || node.head >= 0 ? 0 : 0.3)) * step.y;
    node.width = isEnd ? 54 : Math.min(54, step.x - 3);
  }
  const height = (nLayers + 2.1) * step.y;
  return { nodes: new Map(nodes.map((node) => [node.name, node])), height };
}

function lineOf(edge, layout, strongest) {
  const [from, to] = [layout.nodes.get(edge.src), layout.nodes.get(edge.dst)];
  const x = to.x + (["q", "k", "v"].indexOf(edge.port.replace("joint", "k")) - 1) * to.width / 4;
  const bend = from.x === to.x && to.row - from.row > 1 ? Math.sign(WIDTH / 2 + 1 - from.x) * 4 * Math.sqrt(from.y - to.y) : 0;
  const middle = (from.y + to.y) / 2;
  return element("path", {
    d: `M${from.x} ${from.y}C${from.x + bend} ${middle} ${x + bend} ${middle} ${x} ${to.y}`,
    fill: "none",
    stroke: COLOURS[edge.whose],
    "stroke-width": strongest ? 0.6 + 4 * Math.sqrt(edge.strength / strongest) : 1.3,
    "stroke-opacity": edge.difference ? 0.9 : 0.25 + 0.25 * edge.stability,
    "stroke-dasharray": edge.whose !== "both" && edge.sides.length > 1 && !edge.difference ? "4 3" : "none",
  });
}

function boxOf(node, degree, hasEdges, state) {
  const isChosen = node.name === state.node;
  const label = element("text", {
    x: node.x,
    y: node.y,
    "text-anchor": "middle",
    "dominant-baseline": "central",
    "font-size": Math.min(12, node.width / 4.3),
    fill: isChosen ? "#fff" : hasEdges ? "#1c1c1c" : "#767676",
  }, node.name);
  const box = element("rect", {
    x: node.x - node.width / 2,
    y: node.y - 8,
    width: node.width,
    height: 16,
    rx: 3,
    fill: isChosen ? "#1c1c1c" : "#fff",
    stroke: hasEdges ? "#444" : "#ddd",
  });
  return element("g", {
    role: "button",
    tabindex: node.name === state.focus ? 0 : -1,
    "aria-pressed": isChosen,
    "aria-label": `${node.name}, ${counted(degree, "edge")} in the circuits`,
    "data-node": node.name,
  }, box, label);
}

function keyOf(names, y) {
  const entries = names.length === 1
    ? [["a", `in the circuit of ${names[0]}`]]
    : [["both", "in both circuits"], ["a", `mostly in ${names[0]}`], ["b", `mostly in ${names[1]}`]];
  return entries.map(([whose, label], i) => {
    const x = 20 + (i * WIDTH) / 3;
    const line = element("line", { x1: x, x2: x + 26, y1: y, y2: y, stroke: COLOURS[whose], "stroke-width": 3 });
    const shown = label.length > 36 ? `${label.slice(0, 35)}…` : label;
    return element("g", {}, line, element("text", { x: x + 32, y: y + 4, "font-size": 12 }, shown));
  });
}

function drawingOf(view, state) {
  const { layout, inCircuit, drawn, names } = view;
  const degrees = new Map();
  for (const end of inCircuit.flatMap((edge) => [edge.src, edge.dst])) {
    degrees.set(end, (degrees.get(end) ?? 0) + 1);
  }
  const ends = new Set((state.node ? drawn : inCircuit).flatMap((edge) => [edge.src, edge.dst]));
  const strongest = inCircuit[0]?.strength;
  return element(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${layout.height + 26}`, role: "group", "aria-label": "The circuits", "font-family": "sans-serif" },
    ...drawn.toReversed().map((edge) => lineOf(edge, layout, strongest)),
    ...[...layout.nodes.values()].map((node) => boxOf(node, degrees.get(node.name) ?? 0, ends.has(node.name), state)),
    ...keyOf(names, layout.height + 12),
  );
}

function captionOf({ setting, size, names, inCircuit, drawn, tested }, state, unit) {
  const where = setting.sizes.length > 1 ? `${setting.name}, ${size.name}` : setting.name;
  let text = `${where}: the ${inCircuit.length} edges that “${names.join("” or “")}” has in at least half of the ${unit}s.`;
  if (state.node) text += ` Only those of ${state.node} are drawn.`;
  else if (drawn.length < inCircuit.length) {
    const nShared = (edges) => edges.filter((edge) => edge.whose === "both").length;
    text += ` Only ${drawn.length} are drawn, the ${setting.effect ? "strongest" : "most stable"} first`;
    text += names.length > 1 ? `: ${nShared(drawn)} of the ${nShared(inCircuit)} in both, and ${drawn.length - nShared(drawn)} of the others.` : ".";
  }
  text += " A pale node has none of these edges.";
  if (setting.effect) text += " Width shows an edge's score.";
  if (names.length > 1) {
    text += tested
      ? " A coloured line is solid if the edge is shown to differ, and dashed if that may be noise."
      : " No edge was tested for this pair, so each dashed line may be noise.";
  }
  if (setting.edgesLeftOut) text += ` The ${setting.edgesLeftOut} rarest edges are left out.`;
  return text;
}

/** A mean and its interval, on a scale that the whole table shares. */
function barOf([mean, low, high], reach, colour) {
  const at = (value) => 50 + (46 * (value ?? mean)) / reach;
  return element(
    "svg",
    { width: 100, height: 9, "aria-hidden": true },
    element("line", { x1: 50, x2: 50, y1: 0, y2: 9, stroke: "#bbb" }),
    element("line", { x1: at(low), x2: at(high), y1: 4.5, y2: 4.5, stroke: colour, "stroke-width": 2 }),
    element("circle", { cx: at(mean), cy: 4.5, r: 2.5, fill: colour }),
  );
}

function tableOf({ setting, names, listed, tested }, data) {
  const bounds = listed.flatMap((edge) => edge.sides.flatMap(({ effect }) => effect ?? []));
  const reach = Math.max(...bounds.map(Math.abs)) || 1;
  const aside = (text) => element("div", { class: "aside" }, text);
  const stability = ({ count, draws }) => {
    if (!draws) return ["no circuit"];
    const [low, high] = data.intervals[draws][count];
    return [`${count} of ${draws}`, aside(`${low} to ${high}%`)];
  };
  const score = ({ effect }, colour) => {
    if (!effect) return ["not scored"];
    const interval = effect[1] === null ? "" : ` (${effect[1]} to ${effect[2]})`;
    return [`${effect[0]}${interval}`, barOf(effect, reach, colour)];
  };
  const difference = (edge) => {
    if (!edge.difference) return ["not shown"];
    const more = tested === "score" ? "larger" : "more often";
    return [`${more} in ${setting.conditions[edge.difference.largerIn]}`, aside(`adjusted p = ${edge.difference.p}`)];
  };

  const columns = [["Edge", (edge) => [edge.name]]];
  if (tested) columns.push(["Difference", difference]);
  names.forEach((name, i) => {
    columns.push([`${name}: ${data.unit}s with it`, (edge) => stability(edge.sides[i])]);
    if (setting.effect) columns.push([`${name}: score`, (edge) => score(edge.sides[i], COLOURS["ab"[i]])]);
  });
  const header = element("tr", {}, ...columns.map(([title]) => element("th", { scope: "col" }, title)));
  const rows = listed.map((edge) => element("tr", {}, ...columns.map(([, cell]) => element("td", {}, ...cell(edge)))));
  return element("table", {}, element("thead", {}, header), element("tbody", {}, ...rows));
}

function csvOf({ setting, names, edges }) {
  const header = "src,dst,port,condition,draws_with_edge,draws,score,conf_low,conf_high,larger_in,p_adjusted";
  // As in `to_csv`, a spreadsheet must take no label for a formula.
  const text = (label) => `"${label.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const rows = edges.flatMap((edge) => edge.sides.map(({ count, draws, effect }, i) => {
    const { largerIn, p } = edge.difference ?? {};
    const test = p === undefined ? ["", ""] : [text(setting.conditions[largerIn]), p];
    return [edge.src, edge.dst, edge.port, text(names[i]), count, draws, ...(effect ?? ["", "", ""]), ...test].join(",");
  }));
  return `${[header, ...rows].join("\n")}\n`;
}

/** The node that an arrow key leads to. */
function neighbour(layout, name, key) {
  const from = layout.nodes.get(name);
  const isAhead = {
    ArrowUp: (node) => node.row > from.row,
    ArrowDown: (node) => node.row < from.row,
    ArrowLeft: (node) => node.row === from.row && node.x < from.x,
    ArrowRight: (node) => node.row === from.row && node.x > from.x,
  }[key];
  const distance = (node) => Math.abs(node.row - from.row) * WIDTH + Math.abs(node.x - from.x);
  const ahead = [...layout.nodes.values()].filter(isAhead);
  return ahead.sort((x, y) => distance(x) - distance(y))[0]?.name ?? name;
}

function explore(root, data) {
  const part = (selector) => root.querySelector(selector);
  const state = { setting: data.firstSetting };
  let view;

  function chooseSetting() {
    const { conditions, firstSize, sizes } = data.settings[state.setting];
    const tests = sizes[firstSize].tested.toSorted((x, y) => y.different.length - x.different.length);
    const kept = view?.names.map((name) => conditions.indexOf(name));
    const usual = tests[0]?.pair ?? [0, conditions.length > 1 ? 1 : -1];
    const [a, b = -1] = kept && !kept.includes(-1) ? kept : usual;
    Object.assign(state, { size: firstSize, a, b, node: "", focus: "logits" });
    const nodes = [...layoutOf(data.settings[state.setting]).nodes.values()];
    nodes.sort((x, y) => x.row - y.row || x.x - y.x);
    const options = (labels) => labels.map((label, i) => [i, label]);
    const controls = [
      ["setting", "Setting", options(data.settings.map(({ name }) => name))],
      ["size", "Size", options(sizes.map(({ name }) => name))],
      ["a", "Condition", options(conditions)],
      ["b", "Against", conditions.length > 1 ? [[-1, "none"], ...options(conditions)] : []],
      ["node", "Node", [["", "all"], ...nodes.map(({ name }) => [name, name])]],
    ];
    part(".controls").replaceChildren(
      ...controls.filter(([, , choices]) => choices.length > 1).map(([name, label, choices]) => {
        const select = element("select", { name }, ...choices.map(([value, text]) => element("option", { value }, text)));
        select.value = state[name];
        return element("label", {}, label, select);
      }),
    );
  }

  function show() {
    const setting = data.settings[state.setting];
    const size = setting.sizes[state.size];
    const chosen = state.b < 0 || state.b === state.a ? [state.a] : [state.a, state.b];
    const { edges, tested } = edgesOf(setting, size, chosen);
    const inCircuit = edges.filter((edge) => edge.whose);
    const touches = (edge) => edge.src === state.node || edge.dst === state.node;
    view = {
      setting,
      size,
      edges,
      tested,
      inCircuit,
      names: chosen.map((condition) => setting.conditions[condition]),
      layout: layoutOf(setting),
      drawn: state.node ? inCircuit.filter(touches) : overviewOf(inCircuit),
      listed: state.node ? edges.filter(touches) : inCircuit.toSorted(testedFirst).slice(0, MOST_ROWS),
    };
    part(".drawing").replaceChildren(drawingOf(view, state));
    part("select[name=node]").value = state.node;
    part(".caption").textContent = captionOf(view, state, data.unit);
    part(".edges").replaceChildren(view.listed.length ? tableOf(view, data) : "");
    part(".status").textContent = state.node
      ? `${state.node} has ${counted(view.listed.length, "edge")} in at least one ${data.unit}, and ${view.drawn.length} in at least half.`
      : `The first ${view.listed.length} of these edges, beginning with any that are shown to differ:`;
    part(".legend").textContent = [
      "All intervals are 95%, and are not adjusted for their number.",
      setting.effect ? `An edge's score is ${setting.effect}.` : "The method only keeps or drops edges, so they have no scores.",
      data.settingsLeftOut ? `${data.settingsLeftOut} further settings are left out.` : "",
    ].join(" ");
  }

  function moveTo(focus, node = state.node) {
    Object.assign(state, { focus, node });
    show();
    part('.drawing [tabindex="0"]').focus({ preventScroll: true });
  }

  const toggle = (name) => moveTo(name, name === state.node ? "" : name);
  part(".controls").addEventListener("change", ({ target }) => {
    state[target.name] = target.name === "node" ? target.value : Number(target.value);
    if (target.name === "setting") {
      chooseSetting();
      part("select").focus();
    }
    show();
  });
  part(".drawing").addEventListener("click", ({ target }) => {
    const name = target.closest("[data-node]")?.dataset.node;
    if (name) toggle(name);
  });
  part(".drawing").addEventListener("keydown", (event) => {
    if (event.key.startsWith("Arrow")) moveTo(neighbour(view.layout, state.focus, event.key));
    else if (event.key === "Enter" || event.key === " ") toggle(state.focus);
    else if (event.key === "Escape") moveTo(state.focus, "");
    else return;
    event.preventDefault();
  });
  const file = `${document.body.dataset.name}-circuit`;
  part('[data-save="csv"]').addEventListener("click", () => saveText(`${file}.csv`, csvOf(view)));
  part('[data-save="svg"]').addEventListener("click", () => {
    saveText(`${file}.svg`, new XMLSerializer().serializeToString(part(".drawing svg")));
  });
  chooseSetting();
  show();
}

const explorer = document.getElementById("explorer");
if (explorer) unpack(explorer.dataset.packed).then((text) => explore(explorer, JSON.parse(text)));
