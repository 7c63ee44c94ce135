const [FULL_WIDTH, AROUND_PANEL, NARROWEST_PANEL] = [1200, 80, 210];

const decompressed = (text) => {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
};

const embed = (element, spec, actions) =>
  vegaEmbed(element, spec, { renderer: "svg", actions, scaleFactor: 2 });

const training = document.getElementById("training");
let trainingChart;
training.querySelector("button").onclick = () => (training.hidden = true);
addEventListener("keydown", (event) => event.key === "Escape" && (training.hidden = true));

async function showTraining(histories, cell, axis) {
  const trials = (await histories).filter((trial) => trial.cell === cell.cell);
  const known = (values) => (values.length ? values : [1]);
  const losses = known(trials.flatMap((it) => [...it.loss, it.final, it.target]).filter((it) => it !== null));
  const [low, high] = [Math.min(...losses), Math.max(...losses)];
  const spec = await decompressed(training.dataset[low > 0 ? "log" : "linear"]).json();
  spec.data = { values: trials };
  spec.params = [
    { name: "losses", value: low > 0 ? [low / 1.1, high * 1.1] : [low, high] },
    { name: "steps", value: [0, Math.max(1, ...trials.flatMap((it) => it.step))] },
  ];
  const title = `${cell.method}${axis ? `, ${axis} ${cell.at}` : ""}, lr ${Number(cell.lr.toPrecision(3))}`;
  training.querySelector("b").textContent = trials.length ? title : `${title}: nothing was logged`;
  trainingChart?.finalize();
  training.hidden = false;
  trainingChart = await embed(training.querySelector("div"), spec, false);
}

// In a narrow window, panels and legends give up width, so that the text need not shrink.
function fitted(text, room) {
  const share = room / FULL_WIDTH;
  if (share >= 0.9) return JSON.parse(text);
  const spec = JSON.parse(text, (key, value) => {
    if (key !== "legend" || value?.orient !== "top") return value;
    return { ...value, columns: Math.max(1, Math.floor((value.columns || 10) * share)) };
  });
  if (spec.columns > 1) {
    const width = (room - 40) / spec.columns - AROUND_PANEL;
    spec.spec.width = Math.min(spec.spec.width, Math.max(NARROWEST_PANEL, width));
  }
  return spec;
}

async function draw(chart) {
  const actions = { export: true, source: false, compiled: false, editor: false };
  const spec = fitted(await decompressed(chart.dataset.spec).text(), chart.closest("section").clientWidth);
  const { view } = await embed(chart, spec, actions);
  const { histories: compressed, axis } = chart.parentElement.dataset;
  let histories;
  view.addEventListener("click", (_, item) => {
    if (compressed && item?.datum?.cell) showTraining((histories ??= decompressed(compressed).json()), item.datum, axis);
  });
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

for (const select of document.querySelectorAll("select[data-shows]")) {
  const choose = () =>
    [...document.getElementById(select.dataset.shows).children].forEach((choice, index) => {
      choice.hidden = select.value !== "all" && select.value !== String(index);
    });
  choose();
  select.onchange = () => {
    choose();
    drawShown();
  };
}

for (const button of document.querySelectorAll("button[data-file]")) {
  button.onclick = async () => {
    const href = URL.createObjectURL(await decompressed(button.dataset.content).blob());
    Object.assign(document.createElement("a"), { href, download: button.dataset.file }).click();
  };
}

addEventListener("beforeprint", () => {
  for (const table of document.querySelectorAll("section > details")) table.open = true;
});

drawShown();
