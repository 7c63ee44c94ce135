// A heat map's cells: reaching them by keyboard, and showing their training curves.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const training = document.getElementById("training");
let trainingChart;
training.querySelector("button").onclick = () => (training.hidden = true);
addEventListener("keydown", (event) => event.key === "Escape" && (training.hidden = true));

function addCells(figure, view) {
  const cells = [...figure.querySelectorAll(".role-mark.mark-rect > path")].filter((it) => it.__data__.datum.cell);
  const { histories: compressed, axis } = figure.dataset;
  let histories;
  for (const cell of cells) {
    const item = cell.__data__;
    cell.tabIndex = cell === cells[0] ? 0 : -1;
    if (compressed) asButton(cell, () => showTraining((histories ??= decompressed(compressed).json()), item.datum, axis));
    cell.addEventListener("blur", (event) => view.tooltip()(null, event));
    cell.addEventListener("keydown", (event) => {
      if (!ARROWS[event.key]) return;
      event.preventDefault();
      const next = neighbour(cell, cells, ARROWS[event.key]) ?? cell;
      [cell.tabIndex, next.tabIndex] = [-1, 0];
      next.focus();
      const [clientX, clientY] = centre(next);
      view.tooltip()(null, { clientX, clientY }, next.__data__, next.__data__.tooltip);
    });
  }
}

function neighbour(cell, cells, [right, down]) {
  const [x0, y0] = centre(cell);
  let [nearest, least] = [null, Infinity];
  for (const other of cells) {
    const [x, y] = centre(other);
    const [ahead, aside] = [(x - x0) * right + (y - y0) * down, Math.abs((x - x0) * down + (y - y0) * right)];
    if (ahead > 1 && ahead + 10 * aside < least) [nearest, least] = [other, ahead + 10 * aside];
  }
  return nearest;
}

async function showTraining(histories, cell, axis) {
  const lines = (await histories).filter((line) => line.cell === cell.cell);
  const menu = training.querySelector("select");
  const metrics = [...new Set(lines.map((line) => line.metric))];
  const metric = metrics.includes(menu.value) ? menu.value : (metrics[0] ?? "");
  const named = (name) => name.replace(/^metric_/, "") || "loss";
  menu.replaceChildren(...metrics.map((name) => new Option(named(name), name, false, name === metric)));
  menu.parentElement.hidden = !metrics.some(Boolean);
  menu.onchange = () => showTraining(histories, cell, axis);
  // The final loss and its target have no place beside another metric.
  const hidden = ["", "held-out loss"].includes(metric) ? {} : { final: null, target: null };
  const trials = lines.filter((line) => line.metric === metric).map((line) => ({ ...line, ...hidden }));
  const known = trials.flatMap((it) => [...it.loss, it.final, it.target]).filter((it) => it !== null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [1, 1];
  const spec = await decompressed(training.dataset[low > 0 ? "log" : "linear"]).json();
  spec.data = { values: trials };
  spec.params = [
    { name: "losses", value: low > 0 ? [low / 1.1, high * 1.1] : [low, high] },
    { name: "steps", value: [0, Math.max(1, ...trials.flatMap((it) => [...it.step, it.diverged_step ?? 0]))] },
  ];
  for (const { encoding } of spec.layer) if (encoding.y?.axis) encoding.y.axis.title = named(metric);
  spec.width = Math.min(spec.width, innerWidth - 150);
  const title = `${cell.method}${axis ? `, ${axis} ${cell.at}` : ""}, lr ${cell.lr < 0.01 ? Number(cell.lr.toPrecision(3)).toExponential() : Number(cell.lr.toPrecision(3))}`;
  const ends = trials.map((it) => it.diverged_step).filter((it) => it !== null);
  const steps = [...new Set([Math.min(...ends), Math.max(...ends)])].join(" to ");
  const outcome = ends.length ? `: ${ends.length} of ${trials.length} seeds diverged, at step ${steps}` : "";
  training.querySelector("b").textContent = title + (trials.length ? outcome : ": nothing was logged");
  trainingChart?.finalize();
  training.hidden = false;
  trainingChart = await embed(training.querySelector("div"), spec);
}
