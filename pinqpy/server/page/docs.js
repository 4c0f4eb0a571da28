// The HTTP API, as /openapi.json has it.
import { $, html, show, table } from "./dom.js";

const api = await (await fetch("openapi.json")).json();

function typeOf(schema = {}) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  return schema.items ? `list of ${typeOf(schema.items)}` : (schema.type ?? "any");
}

const code = (words) => html("code", {}, words);
const prose = (words = "") => words.split("`").map((part, i) => (i % 2 ? code(part) : part));
const grid = (header, rows) => rows.length > 0 && html("div", { class: "scroll" }, table(header, rows));
const card = (title, about, ...parts) => html("section", { class: "card" }, html("h2", {}, title), html("p", {}, prose(about)), parts);
const fields = ({ properties = {} }) =>
  grid(["field", "type", ""], Object.entries(properties).map(([name, field]) => [code(name), typeOf(field), prose(field.description)]));
const schemaOf = (message) => message?.content["application/json"].schema;

const routes = Object.entries(api.paths).flatMap(([path, verbs]) =>
  Object.entries(verbs).map(([verb, { summary, parameters = [], requestBody, responses }]) =>
    card(`${verb.toUpperCase()} ${path} → ${typeOf(schemaOf(responses[200]))}`, summary,
      requestBody && fields(schemaOf(requestBody)),
      grid(["name", "in", ""], parameters.map((parameter) => [code(parameter.name), parameter.in, prose(parameter.description)])))));
const statuses = Object.entries(api.paths["/sql"].post.responses).map(([status, { description }]) => [status, prose(description)]);
const address = new URL(".", location).href;
const example = `curl ${address}sql -H "Authorization: Bearer $TOKEN" \\
     -d '{"sql": "SELECT COUNT(*) AS n FROM people", "epsilon": 0.1}'`;
const python = `import pinqpy
database = pinqpy.connect("${address}", token=TOKEN)
database.sql("SELECT COUNT(*) AS n FROM people", epsilon=0.1)`;

show($("reference"),
  card("HTTP API", api.info.description,
    html("p", {}, prose("For a table named `people`, this spends ε = 0.1. With `explain` in place of `sql`, it is free.")),
    html("pre", {}, example), html("p", {}, "The same in Python:"), html("pre", {}, python),
    grid(["status", ""], statuses)),
  routes,
  Object.entries(api.components.schemas).map(([name, schema]) => card(name, schema.description, fields(schema))));
