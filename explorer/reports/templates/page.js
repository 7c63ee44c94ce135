// The page's controls: which task is shown, which pair is compared, and the downloads.
function showChoice(select) {
  [...document.getElementById(select.dataset.shows).children].forEach((choice, index) => {
    choice.hidden = select.value !== "all" && select.value !== String(index);
  });
  drawShown();
}

// The address names the task, or a heading within it, so that it survives a reload and can be shared.
const tasks = document.getElementById("task");
function followAddress() {
  const named = location.hash.match(/^#task-(\d+|all)/)?.[1];
  if (!tasks || (location.hash && !named)) return;
  const value = named === "all" ? named : String((named ?? 1) - 1);
  if (value === tasks.dataset.shown) return;
  tasks.value = tasks.dataset.shown = [...tasks.options].some((it) => it.value === value) ? value : "0";
  training.hidden = true;
  showChoice(tasks);
  if (location.hash.match(/^#task-\d+-/)) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}
addEventListener("hashchange", followAddress);
followAddress();

// While all tasks are shown, a link in the contents only scrolls.
for (const link of document.querySelectorAll(".contents a")) {
  link.onclick = (event) => {
    if (tasks?.value !== "all") return;
    event.preventDefault();
    document.getElementById(link.hash.slice(1)).scrollIntoView();
  };
}

for (const select of document.querySelectorAll("select[data-shows]")) {
  showChoice(select);
  select.onchange = () => {
    if (select !== tasks) return showChoice(select);
    history.pushState(null, "", `#task-${select.value === "all" ? "all" : Number(select.value) + 1}`);
    followAddress();
  };
}

for (const picker of document.querySelectorAll("[data-pairs]")) {
  const selects = [...picker.querySelectorAll("select")];
  let pairs;
  picker.onchange = async () => {
    const { rows } = await (pairs ??= decompressed(picker.dataset.pairs).json());
    const [i, j] = selects.map((it) => it.selectedIndex);
    const body = picker.querySelector("tbody");
    const found = rows[`${Math.min(i, j)} ${Math.max(i, j)}`] ?? [];
    body.replaceChildren();
    for (const [at, first, second, widths, losses] of found) {
      const [a, b] = i < j ? [first, second] : [second, first];
      const row = body.insertRow();
      const texts = [`${a[2]} | ${b[2]}`, losses, `${a[0]} | ${b[0]}`, widths, `${a[1]} | ${b[1]}`];
      for (const text of picker.dataset.flat ? texts : [at, ...texts]) row.insertCell().textContent = text;
    }
    const unmatched = found.at(-1)?.[5];
    picker.querySelector("output").textContent = found.length
      ? unmatched ? `These models are not matched: ${unmatched}.` : ""
      : i === j ? "Choose two different methods." : "These two were never run on the same problem.";
  };
  picker.onchange();
}

for (const button of document.querySelectorAll("button[data-file]")) {
  button.onclick = async () => save(URL.createObjectURL(await decompressed(button.dataset.content).blob()), button.dataset.file);
}

addEventListener("beforeprint", () => {
  for (const table of document.querySelectorAll("section > details")) table.open = true;
});

drawShown();
