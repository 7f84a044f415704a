// Panning and zooming, by mouse, wheel, touch and keys.

const canvas = byId("canvas"),
  world = byId("world");
const camera = { x: 0, y: 0, scale: 1, moved: false, content: { width: 1, height: 1 } };
const viewSize = () => ({ width: canvas.clientWidth, height: canvas.clientHeight });

function moveCamera(x, y, scale = camera.scale) {
  const view = viewSize(),
    kept = 60; // some of the diagram always stays in sight
  Object.assign(camera, { scale, moved: true });
  camera.x = clamp(x, kept - camera.content.width * scale, view.width - kept);
  camera.y = clamp(y, kept - camera.content.height * scale, view.height - kept);
  world.style.transform = `translate(${Math.round(camera.x)}px, ${Math.round(camera.y)}px) scale(${scale})`;
}

/** Show everything; or, given the spot `first`, start from there if the whole could not be read. */
function frame(first) {
  const view = viewSize(),
    { width, height } = camera.content;
  const fit = Math.min(fitScale(camera.content, view), 1.1);
  const across = (view.width - 2 * MARGIN) / width;
  const scale = fit >= BARELY_LEGIBLE || !first ? fit : across >= BARELY_LEGIBLE ? Math.min(across, LEGIBLE) : LEGIBLE;
  const spare = view.width - width * scale;
  const x = spare > 0 || !first ? spare / 2 : clamp(view.width / 2 - first.x * scale, spare - MARGIN, MARGIN);
  moveCamera(x, Math.max((view.height - height * scale - MARGIN) * 0.3, 0) + 6, scale);
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = clamp(camera.scale * factor, Math.min(0.2, fitScale(camera.content, viewSize())), 2.5);
  const ratio = scale / camera.scale;
  moveCamera(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, scale);
}

function bringIntoView(element) {
  const box = element.getBoundingClientRect(),
    view = canvas.getBoundingClientRect();
  const shift = (before, after) => (before < 0 ? 40 - before : after > 0 ? -40 - after : 0);
  const [x, y] = [
    shift(box.left - view.left, box.right - view.right),
    shift(box.top - view.top, box.bottom - view.bottom),
  ];
  if (x || y) moveCamera(camera.x + x, camera.y + y);
}

function zoomAt(factor, clientX, clientY) {
  const view = canvas.getBoundingClientRect();
  zoom(factor, clientX - view.left, clientY - view.top);
}

canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    // A trackpad's pinch arrives as a wheel with Ctrl.
    if (event.ctrlKey || event.metaKey)
      zoomAt(Math.exp(-clamp(event.deltaY * unit, -25, 25) / 120), event.clientX, event.clientY);
    else moveCamera(camera.x - event.deltaX * unit, camera.y - event.deltaY * unit);
  },
  { passive: false },
);

const pointers = new Map();
canvas.addEventListener("pointerdown", (event) => event.button || pointers.set(event.pointerId, event));
canvas.addEventListener("pointermove", (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  if (!canvas.classList.contains("dragging") && distance(event, last) < 4) return;
  canvas.classList.add("dragging");
  canvas.setPointerCapture(event.pointerId);
  const other = [...pointers.values()].find((pointer) => pointer !== last);
  if (other) zoomAt(distance(event, other) / (distance(last, other) || 1), other.clientX, other.clientY);
  else moveCamera(camera.x + event.clientX - last.clientX, camera.y + event.clientY - last.clientY);
  pointers.set(event.pointerId, event);
});
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, (event) => {
    pointers.delete(event.pointerId);
    setTimeout(() => canvas.classList.remove("dragging")); // after the click that ends a drag
  });
}

byId("zoom-in").addEventListener("click", () => zoom(1.25));
byId("zoom-out").addEventListener("click", () => zoom(0.8));
