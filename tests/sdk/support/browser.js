// The system's Chromium, headless, and what every page must get right.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export const CHROMIUM = process.env.PATH.split(delimiter)
  .map((directory) => join(directory, "chromium"))
  .find(existsSync);

const SIZES = { phone: { width: 320, height: 640 }, desktop: { width: 1280, height: 800 } };
const PATIENCE_MS = 15_000;
const ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1";

/** Returns `visit`, which opens a URL in a new profile for as long as one test lasts. */
export async function openBrowser(t) {
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: [ONLY_LOOPBACK] });
  t.after(() => browser.close());
  return async function visit(t, url) {
    const context = await browser.newContext({ viewport: SIZES.desktop });
    context.setDefaultTimeout(PATIENCE_MS);
    t.after(() => context.close());
    const page = await context.newPage();
    await page.goto(url);
    return page;
  };
}

/** Checks the console, the labels and the width. With SCREENSHOTS set, it saves the page there. */
export async function inspect(page, name) {
  await page.waitForLoadState();
  assert.deepEqual(await complaints(page), []);
  const unlabelled = await page
    .locator("input:visible")
    .evaluateAll((inputs) => inputs.filter(({ labels }) => !labels.length).map(({ name }) => name));
  assert.deepEqual(unlabelled, []);
  for (const [device, size] of Object.entries(SIZES)) {
    await page.setViewportSize(size);
    if (process.env.SCREENSHOTS) {
      const path = join(process.env.SCREENSHOTS, `${name}-${device}.png`);
      // Hiding the caret would take a style of Playwright's own.
      await page.screenshot({ path, fullPage: true, caret: "initial" });
    }
    const overflow = await page.locator("html").evaluate((it) => it.scrollWidth - it.clientWidth);
    assert.equal(overflow, 0, `${name} scrolls sideways on a ${device}.`);
  }
}

/** Errors and warnings in the console, which is where Chromium reports a breach of the CSP. */
export async function complaints(page) {
  // Chromium also logs the status of a page that shows a refusal.
  const isOwnStatus = (message) =>
    /responded with a status of 4\d\d/.test(message.text()) &&
    !message.location().url.endsWith("/favicon.ico");
  return (await page.consoleMessages())
    .filter((message) => ["error", "warning"].includes(message.type()) && !isOwnStatus(message))
    .map((message) => `${message.location().url}: ${message.text()}`);
}

export const field = (page, label) => page.getByLabel(label, { exact: true });

export const heading = (page) => page.getByRole("heading", { level: 1 }).innerText();

/** Fills in fields by their labels, presses a button, and waits for the next page. */
export async function submit(page, button, values = {}) {
  for (const [label, value] of Object.entries(values)) await field(page, label).fill(value);
  const loaded = page.waitForEvent("load");
  await Promise.all([loaded, page.getByRole("button", { name: button, exact: true }).click()]);
}
