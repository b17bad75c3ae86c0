// Two ways to read a whole collection.

import assert from "node:assert/strict";

async function readAll(agent, args, nextPosition) {
  const documents = [];
  let position = {};
  for (;;) {
    const { data, meta } = await agent.data("list_documents", { ...args, ...position });
    documents.push(...data);
    assert.equal(meta.hasMore, documents.length < meta.total);
    if (!meta.hasMore) return documents;
    assert.equal(data.length, args.limit);
    position = nextPosition(meta, documents);
  }
}

export const readByCursor = (agent, args) =>
  readAll(agent, args, ({ nextCursor }) => ({ after: nextCursor }));

export const readByOffset = (agent, args) =>
  readAll(agent, args, (_, documents) => ({ offset: documents.length }));
