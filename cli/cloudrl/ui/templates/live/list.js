// Turns what the reader types and clicks on the list into choices.
addEventListener("input", ({ target: { name, value, checked } }) => {
  const others = (choices.get("pick") ?? "").split(" ").filter((each) => each && each !== value);
  choose({ [name]: name === "pick" ? [...others, ...(checked ? [value] : [])].join(" ") : value });
});

addEventListener("click", ({ target }) => target.closest("button") && choose({ ...target.closest("button").dataset }));
