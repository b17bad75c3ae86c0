// The source of every expected answer.

import { execFileSync } from "node:child_process";
import { environment } from "./environment.js";

export class Psql {
  /** `schema` is searched before `public`, so its views can stand in for tables. */
  constructor(url, schema = "public") {
    this.url = url;
    this.schema = schema;
  }

  /** Runs a script, and returns what it printed. */
  run(script) {
    const flags = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-vON_ERROR_STOP=1"];
    return execFileSync("psql", [...flags, this.url], {
      input: script,
      encoding: "utf8",
      maxBuffer: Number.POSITIVE_INFINITY,
      env: {
        ...environment,
        PGCLIENTENCODING: "UTF8",
        PGOPTIONS: `-c search_path=${this.schema},public -c client_min_messages=warning -c jit=off`,
      },
    });
  }

  /** The values of some SQL expressions, from one run of psql. */
  values(expressions) {
    const script = expressions.map((sql) => `select coalesce(to_jsonb((${sql})), 'null');\n`);
    const lines = this.run(script.join("")).split("\n").slice(0, -1);
    return lines.map((line) => JSON.parse(line));
  }

  value(expression) {
    return this.values([expression])[0];
  }
}
