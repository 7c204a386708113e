import { logIn } from "./login.js";

const [form, tokenInput, errorText, submitButton] = ["login", "token", "error", "submit"].map((id) =>
  document.getElementById(id),
);

async function submitToken(token) {
  submitButton.disabled = true;
  try {
    location.replace(await logIn(token));
  } catch (error) {
    errorText.textContent = error.message;
    tokenInput.select();
  }
  submitButton.disabled = false;
}

// A display's link has its token in the fragment, which a browser sends to no server or proxy.
function submitLinkToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", "/login");
  submitToken((tokenInput.value = token));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  submitToken(tokenInput.value);
});
addEventListener("hashchange", submitLinkToken);
submitLinkToken();
