// The timeline: a row of whole kernels, and below it a row for each core or device.

class Timeline {
  /** The room for the lanes' names. */
  static GUTTER = Math.min(104, 14 + 7 * profile.lanes.reduce((most, name) => Math.max(most, name.length), 7));
  static AXIS = 22;
  static KERNEL_ROW = 34;

  constructor(canvas) {
    this.canvas = canvas;
    this.laneHeight = Math.max(4, Math.min(30, Math.floor(420 / Math.max(1, profile.lanes.length))));
    this.height = this.laneTop(profile.lanes.length) + 2;
    canvas.style.height = `${this.height}px`;
    this.layOut(false);
    this.listen();
  }

  laneTop(lane) {
    return Timeline.AXIS + Timeline.KERNEL_ROW + 6 + lane * this.laneHeight;
  }

  /** Places the kernels end to end, or with the idle time between them. */
  layOut(withGaps) {
    let now = 0;
    this.starts = profile.kernels.map((kernel) => {
      const start = now + (withGaps ? kernel.gap : 0);
      const ends = kernel.slices.map((slice) => slice.offset_ns + slice.duration_ns);
      now = start + Math.max(kernel.duration, ...ends);
      return start;
    });
    this.end = Math.max(now, 1);
    this.show(0, this.end);
  }

  show(from, span) {
    this.span = Math.min(this.end, Math.max(span, 10));
    this.from = Math.max(0, Math.min(from, this.end - this.span));
    this.draw();
  }

  zoom(factor, around = this.from + this.span / 2) {
    this.show(around - (around - this.from) * factor, this.span * factor);
  }

  get scale() {
    return (this.canvas.clientWidth - Timeline.GUTTER) / this.span;
  }

  xOf(time) {
    return Timeline.GUTTER + (time - this.from) * this.scale;
  }

  timeAt(x) {
    return this.from + (x - Timeline.GUTTER) / this.scale;
  }

  /** The kernel under the pointer, and a line about the pointer's lane. */
  hit(event) {
    const time = this.timeAt(event.offsetX);
    const index = this.starts.findLastIndex((start) => start <= time);
    const kernel = profile.kernels[index];
    if (!kernel || event.offsetX < Timeline.GUTTER || time > this.starts[index] + kernel.duration) return [];
    const lane = Math.floor((event.offsetY - this.laneTop(0)) / this.laneHeight);
    const slices = kernel.slices.filter((slice) => slice.lane === lane);
    const busy = slices.reduce((sum, slice) => sum + slice.duration_ns, 0);
    return [kernel, slices.length ? `${profile.lanes[lane]}: ${showDuration(busy)}` : ""];
  }

  listen() {
    const canvas = this.canvas;
    let drag = null;
    canvas.onpointerdown = (event) => {
      drag = { x: event.clientX, from: this.from, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!drag) return showTooltip(event, ...this.hit(event));
      drag.moved ||= Math.abs(event.clientX - drag.x) > 3;
      this.show(drag.from - (event.clientX - drag.x) / this.scale, this.span);
    };
    canvas.onpointerup = (event) => {
      const [kernel] = this.hit(event);
      if (kernel && !drag?.moved) selection.set(kernel, this);
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.onpointerleave = (event) => showTooltip(event, null);
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(Math.exp(event.deltaY / 300), this.timeAt(event.offsetX));
    };
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const next = step && profile.kernels[selection.kernel?.position + step];
      if (next) selection.set(next, canvas);
      const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
      if (factor) this.zoom(factor);
    };
    selection.listeners.push((kernel, source) => {
      const span = Math.min(Math.max(this.span, kernel.duration * 1.5), kernel.duration * 40);
      const middle = this.starts[kernel.position] + kernel.duration / 2;
      if (source && source !== this) this.show(middle - span / 2, span);
      else this.draw();
    });
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  draw() {
    const { canvas } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    canvas.dataset.span = this.span;
    const context = canvas.getContext("2d");
    const style = getComputedStyle(canvas);
    const theme = (name) => style.getPropertyValue(`--${name}`);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `12px ${style.fontFamily}`;
    context.textBaseline = "middle";
    this.drawLanes(context, theme);
    context.beginPath();
    context.rect(Timeline.GUTTER, 0, canvas.clientWidth, this.height);
    context.clip();
    this.drawAxis(context, theme);
    this.drawKernels(context, theme);
    this.drawSignposts(context, theme);
  }

  drawLanes(context, theme) {
    const labelEvery = Math.ceil(14 / this.laneHeight);
    context.fillStyle = theme("muted");
    context.fillText("kernels", 0, Timeline.AXIS + Timeline.KERNEL_ROW / 2);
    profile.lanes.forEach((name, lane) => {
      context.fillStyle = theme("page");
      context.fillRect(Timeline.GUTTER, this.laneTop(lane), this.canvas.clientWidth, this.laneHeight - 1);
      context.fillStyle = theme("muted");
      const middle = this.laneTop(lane) + this.laneHeight / 2;
      if (lane % labelEvery === 0) context.fillText(name, 0, middle, Timeline.GUTTER - 6);
    });
  }

  drawAxis(context, theme) {
    const least = 90 / this.scale;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((multiple) => power * multiple >= least);
    for (let time = Math.ceil(this.from / step) * step; time <= this.from + this.span; time += step) {
      context.fillStyle = theme("line");
      context.fillRect(this.xOf(time), 4, 1, this.height);
      context.fillStyle = theme("muted");
      const [label, left] = [showDuration(time, 7), this.xOf(time) + 5];
      if (left + context.measureText(label).width < this.canvas.clientWidth) context.fillText(label, left, 10);
    }
  }

  drawKernels(context, theme) {
    const { scale } = this;
    const xOf = (time) => Timeline.GUTTER + (time - this.from) * scale;
    // Wide bars lose a pixel so that neighbours of one colour stay apart.
    const widthOf = (duration) => (duration * scale > 3 ? duration * scale - 1 : duration * scale);
    profile.kernels.forEach((kernel, index) => {
      const start = this.starts[index];
      if (start > this.from + this.span || start + kernel.duration < this.from) return;
      const [left, width] = [xOf(start), Math.max(0.5, widthOf(kernel.duration))];
      context.fillStyle = colourOf(kernel.operator);
      context.fillRect(left, Timeline.AXIS, width, Timeline.KERNEL_ROW);
      for (const slice of kernel.slices) {
        const sliceWidth = Math.max(0.5, widthOf(slice.duration_ns));
        context.fillRect(xOf(start + slice.offset_ns), this.laneTop(slice.lane), sliceWidth, this.laneHeight - 1);
      }
      const textLeft = Math.max(left, Timeline.GUTTER) + 5;
      const room = left + width - textLeft - 4;
      const label = room > 20 && [kernel.layer, kernel.operator].find((text) => context.measureText(text).width < room);
      context.fillStyle = "#fff";
      if (label) context.fillText(label, textLeft, Timeline.AXIS + Timeline.KERNEL_ROW / 2);
      if (kernel === selection.kernel) {
        context.strokeStyle = theme("text");
        context.lineWidth = 1.5;
        context.strokeRect(left, Timeline.AXIS - 1, width, this.height - Timeline.AXIS);
      }
    });
  }

  drawSignposts(context, theme) {
    context.fillStyle = theme("text");
    for (const signpost of profile.signposts) {
      const x = this.xOf(this.starts[signpost.position] ?? this.end);
      context.beginPath();
      context.moveTo(x - 4, Timeline.AXIS - 6);
      context.lineTo(x + 4, Timeline.AXIS - 6);
      context.lineTo(x, Timeline.AXIS + 1);
      context.fill();
    }
  }
}
