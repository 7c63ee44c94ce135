// Draws the charts, and lets a reader point at them, pick a method out, and save them.
const [FULL_WIDTH, AROUND_PANEL, NARROWEST_PANEL, NEARBY] = [1200, 80, 210, 60];

const decompressed = (text) => {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
};

const save = (href, download) => Object.assign(document.createElement("a"), { href, download }).click();
async function embed(element, spec) {
  const drawn = await vegaEmbed(element, spec, { renderer: "svg", actions: false });
  for (const empty of element.querySelectorAll(".role-mark:empty")) empty.setAttribute("aria-hidden", true);
  return drawn;
}
const centre = (node) => {
  const { x, y, width, height } = node.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
};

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
  if (figure.dataset.name.endsWith("heat_map")) addCells(figure, view);
  else addNearbyTooltips(chart, view);
}

function addNearbyTooltips(chart, view) {
  const points = [...chart.querySelectorAll(".role-mark.mark-symbol > path")].filter((it) => it.__data__.tooltip);
  chart.onpointermove = (event) => {
    let [nearest, least] = [null, NEARBY];
    for (const point of points.filter((it) => !it.classList.contains("faded"))) {
      const [x, y] = centre(point);
      const distance = Math.hypot(x - event.clientX, y - event.clientY);
      if (distance < least) [nearest, least] = [point.__data__, distance];
    }
    const item = event.target.__data__?.tooltip ? event.target.__data__ : nearest;
    view.tooltip()(null, event, item, item?.tooltip);
  };
  chart.onpointerleave = (event) => view.tooltip()(null, event);
}

function addLegendPicking(chart) {
  const marks = [...chart.querySelectorAll(".role-mark > *")];
  const entries = [];
  for (const label of chart.querySelectorAll(".role-legend-label > text")) {
    const { value } = label.__data__.datum;
    const field = ["method", "at", "band", "kind"].find((name) => marks.some((it) => it.__data__?.datum?.[name] === value));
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
      for (const other of entries) other.setAttribute("aria-pressed", isPicked && other === entry);
      for (const mark of marks) {
        const own = mark.__data__?.datum?.[field];
        mark.classList.toggle("faded", isPicked && own !== undefined && own !== value);
      }
    });
  }
  // A screen reader would take a legend that is one symbol for a picture, and skip its buttons.
  for (const legend of chart.querySelectorAll(".role-legend:has(.entry)")) legend.setAttribute("role", "group");
}

// Only visible charts are drawn, one at a time, so that the top of a long page appears first.
const waiting = new Set(document.querySelectorAll(".chart"));
let isDrawing = false;
async function drawShown() {
  if (isDrawing) return;
  isDrawing = true;
  delete document.body.dataset.drawn;
  for (let chart; (chart = [...waiting].find((it) => !it.closest("[hidden]"))); ) {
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
