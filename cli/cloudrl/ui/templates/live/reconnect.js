// Takes the address that `cloudrl view` printed, and opens the same page with that one's token.
const reconnect = document.querySelector("#reconnect");

// To the rest of the page a click or a key is a choice, which it would send to whoever has the port.
for (const kind of ["input", "click", "keydown"]) reconnect.addEventListener(kind, (event) => event.stopPropagation());

reconnect.addEventListener("submit", (event) => {
  event.preventDefault();
  const output = reconnect.querySelector("output"), served = reconnect.dataset.port;
  const [, port, token] = reconnect.querySelector("input").value.match(/:(\d+)\/([\w-]{32})(?![\w-])/) ?? [];
  const path = `/${token}/${location.pathname.split("/").slice(2).join("/")}${location.search}`;
  if (!token) {
    output.textContent = `Paste the whole address, which begins with http://127.0.0.1:${served}/.`;
  } else if ([served, location.port].includes(port)) {
    location.assign(path);
  } else {
    // This page's own port leads to somebody else, or nobody, so the token must not go there.
    const link = Object.assign(document.createElement("a"), { href: `http://127.0.0.1:${port}${path}`, textContent: `open this page on port ${port}` });
    output.replaceChildren(`That address has port ${port}, and this page came from port ${served}. You can `, link, `, once you have forwarded that port if it is on another machine.`);
  }
});
