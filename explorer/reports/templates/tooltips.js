// One tooltip for the whole page. It stays on the screen, and a tap shows it too.
const [NEARBY, GAP] = [60, 10];
const tooltip = document.getElementById("tooltip");
const hideTooltip = () => (tooltip.hidden = true);
addEventListener("pointerdown", hideTooltip);

const centre = (node) => {
  const { x, y, width, height } = node.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
};

// `facts` maps each name to its value, and (x, y) is a point in the window.
function showTooltip(facts, [x, y]) {
  if (!facts) return hideTooltip();
  const cell = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  tooltip.replaceChildren(...Object.entries(facts).flatMap(([name, value]) => [cell("dt", name), cell("dd", value)]));
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const place = (at, size, room) => Math.max(0, at + GAP + size > room ? at - GAP - size : at + GAP);
  tooltip.style.left = `${scrollX + place(x, tooltip.offsetWidth, clientWidth)}px`;
  tooltip.style.top = `${scrollY + place(y, tooltip.offsetHeight, clientHeight)}px`;
}

// `factsAt` is given the element under the pointer, and the pointer's place.
function addTooltips(element, factsAt) {
  element.onpointermove = element.onclick = ({ target, clientX, clientY }) =>
    showTooltip(factsAt(target, [clientX, clientY]), [clientX, clientY]);
  element.onpointerleave = (event) => event.pointerType !== "touch" && hideTooltip();
}

// A chart's points are small, so the nearest one answers.
function addChartTooltips(chart) {
  const factsOf = (node) => node?.__data__?.tooltip;
  const points = [...chart.querySelectorAll(".role-mark.mark-symbol > path")].filter(factsOf);
  addTooltips(chart, (target, [x0, y0]) => {
    if (factsOf(target)) return factsOf(target);
    let [nearest, least] = [null, NEARBY];
    for (const point of points.filter((point) => !point.__data__.isFaded)) {
      const [x, y] = centre(point);
      const distance = Math.hypot(x - x0, y - y0);
      if (distance < least) [nearest, least] = [point, distance];
    }
    return factsOf(nearest);
  });
}

// A mouse gets a verdict's numbers from its title, which a finger cannot reach.
for (const cell of document.querySelectorAll("td[title]:not([title=''])")) {
  cell.onclick = () => showTooltip({ [cell.textContent]: cell.title }, centre(cell));
}
