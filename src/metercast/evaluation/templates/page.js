const axis = { gridcolor: "#edf0f4", zerolinecolor: "#c5ccd6", automargin: true, title: { standoff: 8 } };
const template = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "#556070" },
    colorway: ["#0b63ce", "#e08a00", "#1a9a77", "#b560a8", "#8a94a3", "#d1495b", "#56b4e9"],
    margin: { l: 44, r: 12, t: 30, b: 30 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: "#fff", bordercolor: "#c5ccd6", font: { color: "#1c2430" }, namelength: -1 },
    xaxis: axis,
    yaxis: axis,
  },
};
// A fixed list of buttons leaves out Plotly's own, one of which uploads the chart.
const config = { responsive: true, displaylogo: false, modeBarButtons: [["resetScale2d", "toImage"]] };

for (const chart of document.querySelectorAll(".chart")) {
  const figures = JSON.parse(chart.nextElementSibling.textContent);
  const menu = chart.parentElement.querySelector("select");
  const draw = () => {
    const { data, layout } = figures[menu ? menu.selectedIndex : 0];
    Plotly.newPlot(chart, data, { template, ...layout }, config);
  };
  menu?.addEventListener("change", draw);
  draw();
}
