// Makes an element's children like another's, and keeps every node that it can. So an update
// leaves alone the scroll, the focus, a selection, a playing video and what was folded.
function morph(old, wanted) {
  const byId = new Map([...old.children].filter((each) => each.id).map((each) => [each.id, each]));
  const ids = new Set([...wanted.children].map((each) => each.id));
  for (const [id, each] of byId) if (!ids.has(id)) each.remove();

  let next = old.firstChild;
  for (const fresh of meaningful(wanted)) {
    const kept = fresh.id ? byId.get(fresh.id) : !next?.id && next?.nodeName === fresh.nodeName && next;
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept || pruned(fresh), next);
    if (kept) renew(kept, fresh);
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

// Blank text between rows comes and goes with them, and would put the two lists out of step.
function meaningful(parent) {
  const isList = parent.querySelector(":scope > [id]");
  return [...parent.childNodes].filter((node) => !isList || node.nodeType !== Node.TEXT_NODE || node.data.trim());
}

function pruned(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node;
  const children = meaningful(node);
  if (children.length < node.childNodes.length) node.replaceChildren(...children);
  children.forEach(pruned);
  return node;
}

function renew(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.id === "log" && isBeingRead(node)) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.matches("input")) node.checked = fresh.checked;
  const value = fresh.matches("select") ? fresh.value : null;
  morph(node, fresh);
  if (value !== null && node.value !== value) node.value = value;
}

function isBeingRead(log) {
  const selection = getSelection();
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 4;
  return !isAtEnd || (!selection.isCollapsed && log.contains(selection.anchorNode));
}
