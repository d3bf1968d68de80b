// The open run's panel: copies its commands, and says why a file is not shown or not sent.
{
  const reasons = new Map(); // by the address of a picture or video that the browser failed on
  const panel = find("aside");

  // An update undoes this, so it is done again after each.
  function explain() {
    for (const media of panel.querySelectorAll(".media :is(img, video)")) {
      const reason = reasons.get(media.src);
      const note = media.parentNode.querySelector(".unshown");
      media.hidden = Boolean(reason);
      note.hidden = !reason;
      note.firstChild.textContent = reason ?? "";
    }
  }

  async function failed({ src }) {
    const reply = await fetch(`${src}&why=1`).catch(() => null); // the page tells of an outage
    if (reply) reasons.set(src, await reply.text());
    explain();
  }

  // A browser would only say that the download failed.
  async function save(link) {
    const reply = await fetch(link.href, { headers: { Range: "bytes=0-0" } }).catch(() => null);
    if (reply?.ok) Object.assign(document.createElement("a"), { href: link.href, download: "" }).click();
    else if (reply) tell(await reply.text());
  }

  async function copy(command) {
    getSelection().selectAllChildren(command);
    const copied = navigator.clipboard.writeText(command.textContent);
    tell(await copied.then(() => "Copied.", () => "It is selected. Press Ctrl-C to copy it."));
  }

  let timer;
  function tell(text) {
    Object.assign(find("#told"), { textContent: text, hidden: false });
    clearTimeout(timer);
    timer = setTimeout(() => (find("#told").hidden = true), 1000 + 80 * text.length);
  }

  // These events do not bubble. A video of which only the sound can be played has no width.
  panel.addEventListener("error", ({ target }) => failed(target), true);
  panel.addEventListener("loadedmetadata", ({ target }) => target.videoWidth || failed(target), true);
  // Or the run's next video would take the place of the one that is being watched.
  panel.addEventListener("play", ({ target }) => {
    const { choice, place } = target.parentNode.dataset;
    choose({ [choice]: place });
  }, true);
  panel.addEventListener("click", (event) => {
    if (event.target.matches(".copy")) copy(event.target.closest(".command").querySelector("pre"));
    if (event.target.matches("a.file")) {
      event.preventDefault();
      save(event.target);
    }
  });
  addEventListener("shown", () => {
    explain();
    find(".runs [aria-current]")?.removeAttribute("aria-current");
    document.getElementById(panel.firstElementChild?.dataset.row)?.setAttribute("aria-current", "true");
  });
}
