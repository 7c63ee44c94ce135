// Draws the charts, and lets a reader pick a method out, save them and print them.
const [FULL_WIDTH, AROUND_PANEL, NARROWEST_PANEL, FADED] = [1200, 80, 210, 0.08];

const decompressed = (text) => {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
};

const save = (href, download) => Object.assign(document.createElement("a"), { href, download }).click();
async function embed(element, spec) {
  const drawn = await vegaEmbed(element, spec, { renderer: "svg", actions: false, tooltip: () => {} });
  for (const empty of element.querySelectorAll(".role-mark:empty")) empty.setAttribute("aria-hidden", true);
  addChartTooltips(element);
  return drawn;
}

function asButton(node, act) {
  node.setAttribute("role", "button");
  node.addEventListener("click", act);
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    act();
  });
}

// In a narrow window, panels and legends give up width or wrap, so that the text need not shrink.
function fitted(text, room) {
  const share = room / FULL_WIDTH;
  if (share >= 0.9) return JSON.parse(text);
  const isPhone = room < 640;
  const spec = JSON.parse(text, (key, value) => {
    if (key !== "legend" || !value || value.layout) return value;
    if (value.orient !== "top") return isPhone ? { ...value, orient: "bottom", direction: "vertical", labelLimit: room - 90 } : value;
    const columns = Math.max(1, Math.floor((value.columns || 10) * share));
    if (!isPhone) return { ...value, columns };
    return { ...value, columns: value.columns === 16 ? 4 : Math.min(columns, 2), titleOrient: "top", labelLimit: room - 90 };
  });
  const panel = spec.spec ?? spec;
  if (spec.columns) spec.columns = Math.max(1, Math.min(spec.columns, Math.floor((room - 40) / (NARROWEST_PANEL + 20))));
  if (panel.width) panel.width = Math.min(panel.width, Math.max(NARROWEST_PANEL, (room - 40) / (spec.columns ?? 1) - AROUND_PANEL));
  return spec;
}

async function draw(chart) {
  const room = chart.closest("section").clientWidth;
  chart.view?.finalize();
  const spec = fitted(await decompressed(chart.dataset.spec).text(), room);
  let { view } = await embed(chart, spec);
  // Long labels may still not fit. The plot then gives up what they need.
  const [panel, over] = [spec.spec ?? spec, chart.querySelector("svg").getAttribute("width") - room];
  if (over > 0 && room < 640 && panel.width) {
    view.finalize();
    panel.width = Math.max(120, panel.width - over);
    ({ view } = await embed(chart, spec));
  }
  chart.view = view;
  const figure = chart.parentElement;
  for (const button of figure.querySelectorAll("button")) {
    const form = button.value;
    button.onclick = async () => save(await view.toImageURL(form, form === "png" ? 2 : 1), `${figure.dataset.name}.${form}`);
  }
  addLegendPicking(chart);
  if (figure.dataset.name.endsWith("heat_map")) addCells(figure);
}

// A saved image is drawn from Vega's items and not from the page, so both must change.
function restyle(node, property, attribute, value) {
  node.__data__[property] = value;
  node.setAttribute(attribute, value);
}

function addLegendPicking(chart) {
  const marks = [...chart.querySelectorAll(".role-mark > *")];
  const entries = [];
  for (const label of chart.querySelectorAll(".role-legend-label > text")) {
    const { value } = label.__data__.datum;
    const field = ["method", "at", "band", "kind"].find((name) => marks.some((mark) => mark.__data__?.datum?.[name] === value));
    if (!field) continue;
    const entry = label.parentElement.parentElement;
    entries.push(entry);
    entry.classList.add("entry");
    entry.tabIndex = 0;
    entry.setAttribute("aria-label", `Pick out ${value}`);
    entry.setAttribute("aria-pressed", false);
    entry.closest("[aria-hidden]")?.removeAttribute("aria-hidden");
    asButton(entry, () => {
      const isPicked = entry.getAttribute("aria-pressed") !== "true";
      for (const other of entries) {
        other.setAttribute("aria-pressed", isPicked && other === entry);
        restyle(other.querySelector("text"), "fontWeight", "font-weight", isPicked && other === entry ? 700 : 400);
      }
      for (const mark of marks.filter((mark) => mark.__data__?.datum)) {
        const item = mark.__data__;
        item.fullOpacity ??= item.opacity ?? 1;
        item.isFaded = isPicked && item.datum[field] !== undefined && item.datum[field] !== value;
        restyle(mark, "opacity", "opacity", item.fullOpacity * (item.isFaded ? FADED : 1));
      }
    });
  }
  // A screen reader would take a legend that is one symbol for a picture, and skip its buttons.
  for (const legend of chart.querySelectorAll(".role-legend:has(.entry)")) legend.setAttribute("role", "group");
}

// Only the shown task's charts are drawn, one at a time, so that the top of a long page appears first.
const waiting = new Set(document.querySelectorAll(".chart"));
let isDrawing = false;
async function drawShown() {
  if (isDrawing) return;
  isDrawing = true;
  delete document.body.dataset.drawn;
  const firstOutside = (selector) => [...waiting].find((chart) => !chart.closest(selector));
  for (let chart; (chart = firstOutside("[hidden], .unchosen") ?? firstOutside("[hidden]")); ) {
    waiting.delete(chart);
    try {
      await draw(chart);
      performance.mark("chart");
    } catch (error) {
      console.error(error);
      chart.textContent = `This chart could not be drawn: ${error.message}`;
    }
    await new Promise((resume) => setTimeout(resume));
  }
  isDrawing = false;
  document.body.dataset.drawn = "true";
}

// A browser would cut a tall chart anywhere, so each row of panels is printed as a picture of its own.
function rowsOf(svg) {
  const PANELS = ".role-frame > g > g > .role-scope > g";
  const { top, height } = svg.getBoundingClientRect();
  const whole = svg.viewBox.baseVal;
  const spans = [...svg.querySelectorAll(PANELS)]
    .map((panel) => panel.getBoundingClientRect())
    .map((box) => [box.top, box.bottom].map((y) => ((y - top) * whole.height) / height));
  const starts = spans.map(([start]) => start).filter((y) => spans.some(([, end]) => end <= y) && !spans.some(([start, end]) => start < y && y < end));
  const cuts = [0, ...[...new Set(starts)].sort((a, b) => a - b), whole.height];
  return cuts.slice(1).map((to, row) => {
    const [from, part] = [cuts[row], svg.cloneNode(true)];
    part.querySelectorAll(PANELS).forEach((panel, index) => (spans[index][0] < from || spans[index][0] >= to) && panel.remove());
    part.setAttribute("viewBox", `0 ${from} ${whole.width} ${to - from}`);
    part.setAttribute("height", to - from);
    return part;
  });
}

addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("section > details")) folded.open = true;
  for (const svg of document.querySelectorAll(".chart > svg:has(.cell, [class*=concat_])")) {
    if (svg.closest("[hidden]")) continue;
    const [chart, rows] = [svg.parentElement, rowsOf(svg)];
    svg.replaceWith(...rows);
    addEventListener("afterprint", () => chart.replaceChildren(svg), { once: true });
  }
});

// A window that has become much narrower or wider gets its charts laid out again.
let [drawnWidth, resizing] = [document.body.clientWidth];
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    if (Math.abs(document.body.clientWidth / drawnWidth - 1) < 0.25) return;
    drawnWidth = document.body.clientWidth;
    for (const chart of document.querySelectorAll(".chart")) waiting.add(chart);
    drawShown();
  }, 300);
});
