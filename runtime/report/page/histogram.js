// The durations of the tasks that succeeded, on a logarithmic axis when they range widely.
"use strict";

const HISTOGRAM_MARGIN = { left: 48, right: 24, top: 8, bottom: 22 };

class Histogram {
  chosen = null;

  // 'onChoice' gets the bin that was clicked.
  constructor(onChoice) {
    const times = Float64Array.from(tasks.filter((task) => task.median != null),
      (task) => task.median).sort();
    const canvas = $("histogram");

    this.bins = times.length ? this.fillBins(times) : [];
    if (times.length) {
      $("typical").textContent = `median ${show.seconds(summary.median_seconds)}, from ` +
        `${show.seconds(times[0])} to ${show.seconds(times.at(-1))}`;
    }
    canvas.onpointermove = (event) => {
      const bin = this.binAt(event.offsetX);
      showTip(event, bin && `${show.some(bin.count, "task")}, ${bin.label}`);
    };
    canvas.onpointerleave = (event) => showTip(event);
    canvas.onclick = (event) => onChoice(this.binAt(event.offsetX));
  }

  fillBins(times) {
    const count = clamp(Math.round(2 * Math.sqrt(times.length)), 8, 48);
    const low = times[0];
    const high = Math.max(times.at(-1), low * 1.08, low + 0.008);
    const edge = (index) => (low > 0 && high > 30 * low
      ? low * (high / low) ** (index / count) : low + ((high - low) * index) / count);
    const before = (limit) => firstIndex(times, (time) => time >= limit);

    return Array.from({ length: count }, (_, index) => {
      const from = edge(index);
      const to = index + 1 < count ? edge(index + 1) : Infinity;
      const label = `${show.seconds(from)} to ${show.seconds(edge(index + 1))}`;
      return { from, to, label, count: before(to) - before(from) };
    });
  }

  binAt(x) {
    return this.bins[Math.floor((x - HISTOGRAM_MARGIN.left) / this.binWidth)];
  }

  draw() {
    const { pen, colour, width, height } = surface($("histogram"));
    const { left, right, top, bottom } = HISTOGRAM_MARGIN;
    const most = Math.max(1, ...this.bins.map((bin) => bin.count));
    const y = (count) => Math.round(height - bottom - ((height - top - bottom) * count) / most);

    pen.fillStyle = colour("quiet");
    if (!this.bins.length) return pen.fillText("No task has succeeded.", 0, 12);
    this.binWidth = (width - left - right) / this.bins.length;
    pen.textAlign = "right";
    for (const count of new Set([0, Math.round(most / 2), most])) {
      pen.fillStyle = colour("quiet");
      pen.fillText(show.count(count), left - 8, y(count));
      pen.fillStyle = colour("rule");
      pen.fillRect(left, y(count), width - left - right, 1);
    }
    pen.textAlign = "center";
    this.bins.forEach((bin, index) => {
      const x = left + index * this.binWidth;
      const length = bin.count && Math.max(y(0) - y(bin.count), 2);
      pen.fillStyle = colour("quiet");
      if (index % Math.ceil(70 / this.binWidth) === 0)
        pen.fillText(show.seconds(bin.from), x, height - 8);
      pen.fillStyle = colour(this.chosen && this.chosen !== bin ? "rule" : "done");
      pen.beginPath();
      pen.roundRect(x + 1, y(0) - length, this.binWidth - 2, length, [3, 3, 0, 0]);
      pen.fill();
    });
  }
}
