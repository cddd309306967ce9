// Switches between light and dark. Until the user does, the system decides.

const dark = matchMedia("(prefers-color-scheme: dark)");

export function restoreTheme() {
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (dark.matches ? "dark" : "light");
    dispatchEvent(new Event("theme"));
  };
  dark.onchange = apply;
  apply();
}

export function toggleTheme() {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  restoreTheme();
}
