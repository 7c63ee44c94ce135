// Charts are drawn one at a time, so that the top of a long page shows first.
(async () => {
  const actions = { export: true, source: false, compiled: false, editor: false };
  for (const chart of document.querySelectorAll(".chart")) {
    try {
      const spec = JSON.parse(chart.nextElementSibling.textContent);
      await vegaEmbed(chart, spec, { renderer: "svg", actions, scaleFactor: 2 });
    } catch (error) {
      console.error(error);
      chart.textContent = `This chart could not be drawn: ${error.message}`;
    }
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "true";
})();
