"use strict";
// Tokens reach the page only through textContent, so they can never become markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const sample = () => data.samples[byId("sample").value];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fixed = (value) => (value === null ? "not computed" : value.toFixed(4));
const layers = data.samples[0].offsets.length;

function add(parent, tag, attributes = {}, text = "") {
  const namespace = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(namespace, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

// describe(x, y) gets the pointer in the drawing's own units, and returns text or nothing.
function onHover(svg, describe) {
  const tip = byId("tip");
  svg.onmousemove = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    tip.textContent = describe(at.x, at.y) || "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  };
  svg.onmouseleave = () => (tip.hidden = true);
}

const LEFT = 34, TOP = 6, SIDE = 250;

function panel(title, id, axis, count) {
  const figure = add(byId("panels"), "figure");
  add(figure, "figcaption", {}, title);
  const svg = add(figure, "svg", { id, viewBox: "0 0 340 292" });
  add(svg, "text", { x: LEFT + SIDE / 2, y: 286, "text-anchor": "middle" }, axis);
  for (let i = 0; i < count; i += Math.ceil(count / 8)) {
    const along = ((i + 0.5) * SIDE) / count;
    add(svg, "text", { x: LEFT + along, y: TOP + SIDE + 14, "text-anchor": "middle" }, i);
    if (axis === "layer") add(svg, "text", { x: LEFT - 5, y: TOP + SIDE - along + 4, "text-anchor": "end" }, i);
  }
  return svg;
}

function colour(share) {
  const stops = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
  const low = Math.min(Math.floor(share * 4), 3), mix = share * 4 - low;
  return `rgb(${stops[low].map((value, c) => Math.round(value + mix * (stops[low + 1][c] - value)))})`;
}

function raster(svg, rows, box) {
  const canvas = Object.assign(document.createElement("canvas"), { width: rows[0].length, height: rows.length });
  const pen = canvas.getContext("2d");
  rows.forEach((row, y) => row.forEach((share, x) => {
    pen.fillStyle = share === null ? "#eee" : colour(share);
    pen.fillRect(x, rows.length - 1 - y, 1, 1);
  }));
  add(svg, "image", { ...box, href: canvas.toDataURL(), preserveAspectRatio: "none", "image-rendering": "pixelated" });
}

function drawHeatMap(metric, title, matrix, islands) {
  const svg = panel(title, `map-${metric}`, "layer", layers), cell = SIDE / layers;
  const low = matrix.flat().reduce((least, value) => Math.min(least, value ?? 1), 0.99);
  const shares = matrix.map((row) => row.map((value) => (value === null ? null : (value - low) / (1 - low))));
  raster(svg, shares, { x: LEFT, y: TOP, width: SIDE, height: SIDE });
  raster(svg, Array.from({ length: 64 }, (_, i) => [i / 63]), { x: 292, y: TOP, width: 10, height: SIDE });
  add(svg, "text", { x: 306, y: TOP + 9 }, "1.00");
  add(svg, "text", { x: 306, y: TOP + SIDE }, low.toFixed(2));
  (islands || []).forEach((island, layer) => {
    if (layer === 0 || island === islands[layer - 1]) return;
    const d = `M${LEFT + layer * cell},${TOP}v${SIDE}M${LEFT},${TOP + SIDE - layer * cell}h${SIDE}`;
    add(svg, "path", { d, class: "border", stroke: "#e4002b" });
  });
  onHover(svg, (x, y) => {
    const a = Math.floor((x - LEFT) / cell), b = Math.floor((TOP + SIDE - y) / cell);
    if (matrix[a]?.[b] === undefined) return "";
    return `layers ${a} and ${b}: ${fixed(matrix[a][b])}` + (islands ? `\nislands ${islands[a]} and ${islands[b]}` : "");
  });
}

function drawInfluence(similarity) {
  const blocks = layers - 1, svg = panel("Influence", "influence", "block", blocks), step = SIDE / blocks;
  const curves = data.metrics.map(([metric]) =>
    similarity[metric].slice(1).map((row, block) => (row[block] === null ? null : 1 - row[block])));
  const high = Math.max(0.01, ...curves.flat()) * 1.05, height = (value) => TOP + SIDE * (1 - value / high);
  for (const value of [0, 0.25, 0.5, 0.75, 0.95].map((share) => share * high)) {
    add(svg, "path", { d: `M${LEFT},${height(value)}h${SIDE}`, stroke: "#e3e6ea" });
    add(svg, "text", { x: LEFT - 5, y: height(value) + 4, "text-anchor": "end" }, value.toFixed(2));
  }
  data.metrics.forEach(([, title, stroke], m) => {
    const points = curves[m].flatMap((value, block) => (value === null ? [] : [LEFT + (block + 0.5) * step, height(value)]));
    add(svg, "polyline", { points, stroke, fill: "none", "stroke-width": 1.5 });
    add(svg, "text", { x: 286, y: 20 + 14 * m, style: `fill:${stroke};font-size:10px` }, title);
  });
  onHover(svg, (x) => {
    const block = Math.floor((x - LEFT) / step);
    if (block < 0 || block >= blocks) return "";
    return [`block ${block}`, ...data.metrics.map(([, title], m) => `${title}: ${fixed(curves[m][block])}`)].join("\n");
  });
}

function drawPanels() {
  const view = byId("mean").checked ? data.mean : sample();
  byId("panels").replaceChildren();
  for (const [metric, title] of data.metrics) drawHeatMap(metric, title, view.similarity[metric], view.islands[metric]);
  drawInfluence(view.similarity);
}

// All edges of one kind share a path, so thousands of tokens cost three elements.
function drawTree() {
  const { tokens, offsets } = sample(), layer = Number(byId("layer").value), svg = byId("arcs");
  const first = clamp(Math.floor(byId("first").value), 0, tokens.length - 1);
  const last = clamp(Math.floor(byId("last").value), first, tokens.length - 1);
  const count = last - first + 1, step = 1160 / count, base = 190;
  const x = (token) => 20 + (token - first + 0.5) * step;
  const headOf = (token, at) => token - offsets[Math.max(at, 0)][token];
  const label = (token) => tokens[token].trim() || (tokens[token] ? "\u2423" : "\u2026");
  const arc = (token, head, rise) => {
    if (head === token) return "";
    const lift = rise * Math.min(1, Math.sqrt(Math.abs(head - token) / count));
    const end = clamp(x(head), -300, 1500), y = rise > 0 ? base : base + 82;
    return `M${x(token)},${y}C${x(token)},${y - lift} ${end},${y - lift} ${end},${y}`;
  };
  const paths = { kept: "", added: "", removed: "" };
  let changed = 0;
  for (let token = first; token <= last; token++) {
    const head = headOf(token, layer), before = headOf(token, layer - 1);
    paths[head === before ? "kept" : "added"] += arc(token, head, 245);
    if (head !== before) (paths.removed += arc(token, before, -88)), changed++;
  }
  svg.replaceChildren();
  for (const [kind, d] of Object.entries(paths)) add(svg, "path", { d, class: kind });
  const every = count <= 100 ? 1 : Math.ceil(count / 40);
  for (let token = first; token <= last; token += every) {
    const text = every > 1 ? token : [...label(token)].slice(0, 12).join("");
    add(svg, "text", { transform: `translate(${x(token) - 3},${base + 8}) rotate(65)` }, text);
  }
  byId("layer-number").textContent = layer;
  byId("changes").textContent = layer ? `${changed} of ${count} heads changed from layer ${layer - 1}` : "";
  onHover(svg, (at) => {
    const token = first + Math.floor((at - 20) / step);
    if (token < first || token > last) return "";
    const name = (index) => `${index} ${label(index)}`, head = headOf(token, layer), before = headOf(token, layer - 1);
    return `${name(token)}\n${head === token ? "root" : `head: ${name(head)}`}${head === before ? "" : `\nwas: ${name(before)}`}`;
  });
}

function drawSample() {
  const { patterns, count, tokens } = sample(), body = byId("patterns").tBodies[0];
  body.replaceChildren();
  for (const cells of patterns) {
    const row = add(body, "tr");
    for (const cell of cells) add(row, "td", {}, cell);
  }
  byId("pattern-count").textContent =
    `Frequent patterns of ${data.size} nodes: ${count}. These lead by support, by absence, and within each Edge-Edit island.`;
  byId("first").max = byId("last").max = tokens.length - 1;
  drawPanels();
  drawTree();
}

data.samples.forEach(({ tokens }, index) =>
  add(byId("sample"), "option", { value: index }, `${index}: ${tokens.length} tokens, \u2026${tokens.slice(-16).join("")}`));
byId("layer").max = layers - 1;
byId("sample").onchange = drawSample;
byId("mean").onchange = drawPanels;
for (const id of ["layer", "first", "last"]) byId(id).oninput = drawTree;
drawSample();
