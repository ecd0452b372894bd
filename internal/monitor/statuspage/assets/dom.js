// Strings only ever become text nodes, so no key or name can become markup.

export const $ = id => document.getElementById(id);

// el makes an element, from "tag" or "tag.class.class".
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  element.append(...children);
  return element;
}

export function withData(element, data) {
  Object.assign(element.dataset, data);
  return element;
}

export function withVariable(element, name, value) {
  element.style.setProperty(name, value);
  return element;
}

// fill leaves an element alone if nothing in it would change, so that a selection lasts and a screen reader keeps quiet.
export function fill(element, ...children) {
  const next = element.cloneNode();
  next.append(...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

export const keyText = (key, ifEmpty) => key ? el("bdi.key", key) : el("span.note", ifEmpty);
export const term = (name, ...value) => [el("dt", name), el("dd", ...value)];
export const bar = share => withVariable(el("i.bar"), "--filled", `${Math.round(100 * share)}%`);
export const theme = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// onChoice makes a group of buttons into one choice.
export function onChoice(group, chosen) {
  for (const button of group.children) {
    button.addEventListener("click", () => {
      for (const other of group.children) other.ariaPressed = other === button;
      chosen(button.value);
    });
  }
}

// brush clears a canvas at the screen's resolution, to be drawn on in CSS pixels.
export function brush(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

// showTip puts the tip beside a point of a canvas, on whichever side has room.
export function showTip(canvas, x, y, ...children) {
  const tip = $("tip"), box = canvas.getBoundingClientRect(), gap = 14;
  fill(tip, ...children);
  tip.hidden = false;
  const beside = (at, size, room) => Math.max(8, at + gap + size < room ? at + gap : at - gap - size);
  tip.style.left = `${beside(box.left + x, tip.offsetWidth, document.documentElement.clientWidth)}px`;
  tip.style.top = `${beside(box.top + y, tip.offsetHeight, innerHeight)}px`;
}

export function hideTip() {
  $("tip").hidden = true;
}
