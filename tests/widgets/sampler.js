// The browser's half of sampler.py.

import { BarChart } from "../../widgets/dnnkit_widgets/drawing/canvas/bar-chart.js";
import { HeatMap } from "../../widgets/dnnkit_widgets/drawing/canvas/heat-map.js";
import { Histogram } from "../../widgets/dnnkit_widgets/drawing/canvas/histogram.js";
import { LineChart } from "../../widgets/dnnkit_widgets/drawing/canvas/line-chart.js";
import { board, card } from "../../widgets/dnnkit_widgets/drawing/html/card.js";
import { slider } from "../../widgets/dnnkit_widgets/drawing/html/inputs.js";
import { Table } from "../../widgets/dnnkit_widgets/drawing/html/table.js";
import { defineView } from "../../widgets/dnnkit_widgets/drawing/view.js";

export default defineView((root, send) => {
  const onPick = ({ tile, row, column }) => send("pick", { tile, row, column });
  const cards = board({
    lines: card(new LineChart(), { span: 6 }),
    bars: card(new BarChart(), { span: 6 }),
    maps: card(new HeatMap({ height: 220, onPick }), { span: 6 }),
    histogram: card(new Histogram({ height: 220 }), { span: 6 }),
    table: card(new Table()),
  });
  const level = slider("Level", (level) => send("level", { level }), { max: 10 });
  root.append(level.element, cards.element);
  return (frame) => {
    level.update(frame.level);
    cards.update(frame);
  };
});
