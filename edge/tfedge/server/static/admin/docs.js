// Renders the server's OpenAPI document.
import { createElement, getElement } from "./dom.js";

const specification = await (await fetch("/openapi.json")).json();

const resolveSchema = (schema) =>
  schema.$ref ? specification.components.schemas[schema.$ref.split("/").pop()] : schema;

/** Returns `text` as nodes, with each span in backticks as code. */
const renderText = (text = "") =>
  text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));

function formatType(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(formatType).join(" or ");
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.items) return `array of ${formatType(schema.items)}`;
  return schema.contentMediaType || schema.format === "binary" ? "file" : (schema.format ?? schema.type);
}

function renderFields(title, fields) {
  const items = fields.map(({ name, schema, required }) =>
    createElement(
      "div",
      {},
      createElement("code", {}, name),
      createElement("span", { className: "muted" }, ` ${formatType(schema)}${required ? ", required" : ""}. `),
      ...renderText(schema.description),
    ),
  );
  return createElement("div", {}, createElement("small", {}, title), ...items);
}

function renderBody(title, body) {
  return Object.entries(body?.content ?? {}).map(([mediaType, { schema = {} }]) => {
    const { properties = {}, required = [] } = resolveSchema(schema.items ?? schema);
    const fields = Object.entries(properties).map(([name, field]) => ({
      name,
      schema: field,
      required: title === "Request" && required.includes(name),
    }));
    return renderFields(`${title}: ${mediaType}${schema.items ? ", an array of" : ""}`, fields);
  });
}

function renderOperation(method, path, { description, parameters, requestBody, responses }) {
  const [status, response] = Object.entries(responses)[0];
  return createElement(
    "section",
    { className: "card stack operation" },
    createElement("h2", {}, createElement("code", {}, `${method.toUpperCase()} ${path}`)),
    createElement("p", {}, ...renderText(description)),
    ...(parameters ? [renderFields("Parameters", parameters)] : []),
    ...renderBody("Request", requestBody),
    ...renderBody(`Response ${status}`, response),
  );
}

getElement("operations").append(
  createElement("p", {}, ...renderText(specification.info.description)),
  ...Object.entries(specification.paths).flatMap(([path, operations]) =>
    Object.entries(operations).map(([method, operation]) => renderOperation(method, path, operation)),
  ),
);
