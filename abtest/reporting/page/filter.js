const controls = [...document.querySelectorAll("#filters select")];
const search = document.querySelector("#search");
const failures = [...document.querySelectorAll("#failures > details")];

function filter() {
  const words = search.value.toLowerCase();
  for (const failure of failures) {
    const chosen = controls.every((control) => !control.value || failure.dataset[control.name] === control.value);
    failure.hidden = !(chosen && failure.textContent.toLowerCase().includes(words));
  }
  document.querySelector("#shown").textContent = failures.filter((failure) => !failure.hidden).length;
}

document.querySelector("#filters")?.addEventListener("input", filter);
