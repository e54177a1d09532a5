// What every page has: the theme, and formulas that show their raw text on a click.
"use strict";
const byId = (id) => document.getElementById(id);

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const setTheme = (isDark) => (document.documentElement.dataset.theme = isDark ? "dark" : "light");
setTheme(prefersDark.matches);
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");

addEventListener("click", ({ target }) => {
  const isSelecting = !getSelection().isCollapsed;
  if (!isSelecting && !target.closest("a")) target.closest(".formula")?.classList.toggle("raw");
});
