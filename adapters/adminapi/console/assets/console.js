// Every page works without this script. It keeps live pages current, and makes selecting hosts easier.

const ticks = () => [...document.querySelectorAll("#selection input[name=agent]")];

function showSelection() {
  const count = ticks().filter(tick => tick.checked).length, all = document.getElementById("all");
  if (!all) return;
  document.getElementById("selected").textContent = count ? `${count} selected` : "";
  all.checked = count > 0 && count === ticks().length;
  all.indeterminate = count > 0 && !all.checked;
  for (const button of document.querySelectorAll("#selection button")) button.disabled = count === 0;
}

addEventListener("pageshow", showSelection);
addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const tick of ticks()) tick.checked = target.checked;
  showSelection();
});
addEventListener("keydown", event => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.preventDefault();
    search.select();
  }
});

// replace keeps the keyboard's place, and leaves text alone that someone is selecting.
function replace(old, next) {
  if (!getSelection().isCollapsed && old.contains(getSelection().anchorNode)) return;
  const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
  old.replaceWith(next);
  if (focused) [...next.querySelectorAll("a")].find(link => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

let shown = document.getElementById("live")?.innerHTML;

async function refresh() {
  let fresh;
  try {
    fresh = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  } catch {}
  // Whoever listens on the port from now on is not this console, so the page asks no more.
  if (!fresh?.body.dataset.page) {
    document.getElementById("stopped").hidden = false;
    document.body.dataset.refresh = 0;
    return;
  }
  const live = fresh.getElementById("live"), latest = live?.innerHTML;
  document.body.dataset.refresh = fresh.body.dataset.refresh;
  if (fresh.body.dataset.page !== document.body.dataset.page) {
    document.title = fresh.title;
    document.body.replaceWith(fresh.body);
  } else if (latest !== shown) {
    replace(document.getElementById("live"), live);
  }
  if (live?.isConnected) shown = latest;
  addCopyButtons();
  showSelection();
}

(async () => {
  while (document.body.dataset.refresh > 0) {
    await new Promise(done => setTimeout(done, 1000 * document.body.dataset.refresh));
    if (document.hidden) await new Promise(done => document.addEventListener("visibilitychange", done, { once: true }));
    await refresh();
  }
})();
