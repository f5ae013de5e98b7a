// Puts sliders and a bar chart in each .ope-sliders (see notebooks/_sliders.py).
// Every number is read from the table inside it, so the figure shows what the tests check.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function readTable(table) {
  const [head, ...body] = [...table.rows].map((row) => [...row.cells].map((c) => c.textContent));
  return body.map((cells) => Object.fromEntries(head.map((name, i) => [name, cells[i]])));
}

// A slider over a column's values. Returns a test of whether a row has the chosen one.
function addSlider(parent, { column, label, start }, rows) {
  const stops = [...new Set(rows.map((row) => row[column]))];
  const line = add(parent, "label");
  add(line, "span", { textContent: label });
  const input = add(line, "input", { type: "range", min: 0, max: stops.length - 1 });
  const shown = add(line, "b", { ariaHidden: "true" });
  const update = () => (shown.textContent = input.ariaValueText = stops[input.value]);
  input.value = stops.indexOf(start);
  input.addEventListener("input", update);
  update();
  return (row) => row[column] === stops[input.value];
}

function drawPanel(plot, { title, columns, limit }, { names, colors }, row) {
  const texts = columns.map((column) => row[column]);
  const bars = {
    type: "bar",
    orientation: "h",
    y: names,
    x: texts.map(parseFloat),
    text: texts,
    textposition: "outside",
    cliponaxis: false,
    marker: { color: colors },
  };
  const layout = {
    height: 125,
    bargap: 0.4,
    margin: { l: 105, r: 48, t: 20, b: 24 },
    font: { family: getComputedStyle(plot).fontFamily, size: 14, color: "black" },
    xaxis: { range: [0, 100], dtick: 25, ticksuffix: "%", tickfont: { size: 11 } },
    yaxis: { autorange: "reversed", ticklabelstandoff: 6 },
    shapes: [],
    annotations: [],
  };
  if (limit) {
    const x = 100 * row[limit.column];
    const band = { type: "rect", layer: "below", fillcolor: "#ddd", line: { width: 0 } };
    layout.shapes.push({ ...band, x0: 0, x1: x, yref: "paper", y0: 0, y1: 1 });
    const place = { x: 0, xanchor: "left", yref: "paper", y: 1, yanchor: "bottom" };
    layout.annotations.push({ ...place, text: limit.label, showarrow: false, font: { size: 12 } });
  }
  plot.ariaLabel = `${title}: ${names.map((name, i) => `${name} ${texts[i]}`).join(", ")}`;
  Plotly.react(plot, [bars], layout, { staticPlot: true, responsive: true, typesetMath: false });
}

document.addEventListener("DOMContentLoaded", () => {
  for (const figure of document.querySelectorAll(".ope-sliders")) {
    const spec = JSON.parse(figure.dataset.spec);
    const rows = readTable(figure.closest(".cell_output").querySelector("table"));
    figure.replaceChildren();
    add(figure, "p", { className: "title", textContent: spec.title });
    const tests = spec.sliders.map((slider) => addSlider(figure, slider, rows));
    const plots = spec.panels.map((panel) => {
      add(figure, "p", { textContent: panel.title });
      return add(figure, "div", { role: "img" });
    });
    const draw = () => {
      const row = rows.find((row) => tests.every((test) => test(row)));
      spec.panels.forEach((panel, i) => drawPanel(plots[i], panel, spec.bars, row));
    };
    figure.addEventListener("input", draw);
    draw();
  }
});
