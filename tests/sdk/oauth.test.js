import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CURRENT_PROTOCOL } from "./support/agent.js";
import { CURRENT_SDK, OLDER_SDK, startApp } from "./support/app.js";
import {
  CHROMIUM,
  complaints,
  field,
  heading,
  inspect,
  openBrowser,
  submit,
} from "./support/browser.js";
import { skipWithout } from "./support/environment.js";
import { addAuthenticator, addPerson } from "./support/people.js";
import { listen, openServer } from "./support/server.js";

const CODE = "Code from your authenticator";
const [WRITE, DELETE] = ["Add and change data, wherever you may", "Delete data, wherever you may"];
const PATIENCE_MS = 5000;

const skip = skipWithout(CHROMIUM, "There is no `chromium` on the PATH.");

const signIn = (page, { email, password }) =>
  submit(page, "Allow", { "Email address": email, Password: password });

const focused = (control) => control.and(control.page().locator(":focus")).waitFor();

const alertIn = (page) => page.getByRole("alert").innerText();

async function assertSeesOnlyOwn(agent, { draft, uid }) {
  const { data, meta } = await agent.data("query_collection", { collection: "posts" });
  assert.deepEqual(
    data.map(({ id, title, ownerId }) => ({ id, title, ownerId })),
    [{ id: draft.id, title: draft.title, ownerId: uid }],
  );
  assert.equal(meta.total, 1);
}

test("OAuth, from the SDK and a browser", { skip }, async (t) => {
  const server = await openServer(t);
  const visit = await openBrowser(t);
  const bob = await addPerson(server, "bob");

  /** An app, and its consent page. */
  async function ask(t, options) {
    const app = await startApp(t, server, options);
    return { app, page: await visit(t, app.authorizationUrl) };
  }

  /** An app that a person has allowed, and its connection. */
  async function authorize(t, person, { code, ...options } = {}) {
    const { app, page } = await ask(t, options);
    await signIn(page, person);
    if (code) await submit(page, "Allow", { [CODE]: code });
    return { app, agent: await app.finish(page) };
  }

  for (const [name, sdk, protocol, owner] of [
    ["SDK 2.x", CURRENT_SDK, CURRENT_PROTOCOL, "ada"],
    ["SDK 1.x", OLDER_SDK, "2025-11-25", "grace"],
  ]) {
    const person = await addPerson(server, owner);
    const { nextCode, recoveryCodes } = await addAuthenticator(server, person);

    await t.test(`${name} goes from a 401 to a person's own rows, with a TOTP code`, async (t) => {
      const { app, agent } = await authorize(t, person, { sdk, code: nextCode });
      assert.deepEqual(app.requests.slice(0, 6), [
        "POST /mcp 401",
        "GET /.well-known/oauth-protected-resource/mcp 200",
        "GET /.well-known/oauth-authorization-server 200",
        "POST /api/oauth/register 201",
        "POST /api/oauth/token 200",
        "POST /mcp 200",
      ]);
      assert.equal(agent.client.transport.protocolVersion, protocol);
      const { tools } = await agent.client.listTools();
      assert.ok(tools.length > 0 && tools.every(({ annotations }) => annotations.readOnlyHint));
      await assertSeesOnlyOwn(agent, person);
    });

    await t.test(`${name} gets there with a recovery code, and a client secret`, async (t) => {
      const options = {
        sdk,
        code: recoveryCodes[0],
        token_endpoint_auth_method: "client_secret_post",
      };
      const { app, agent } = await authorize(t, person, options);
      assert.ok(app.kept.client.client_secret);
      await assertSeesOnlyOwn(agent, person);
    });

    await t.test(`${name} shows a second person none of those rows`, async (t) => {
      const { agent } = await authorize(t, bob, { sdk });
      await assertSeesOnlyOwn(agent, bob);
      const theirs = { collection: "posts", where: { ownerId: ["==", person.uid] } };
      assert.deepEqual(await agent.data("count_documents", theirs), { count: 0 });
      const byId = { collection: "posts", id: String(person.draft.id) };
      await assert.rejects(agent.text("get_document", byId), /not found/i);
    });

    await t.test(`${name} asks only to read, and gets what else the person ticks`, async (t) => {
      const { app, page } = await ask(t, { sdk });
      await field(page, WRITE).check();
      await signIn(page, person);
      assert.ok(await field(page, WRITE).isChecked());
      await submit(page, "Allow", { [CODE]: recoveryCodes[1] });
      const agent = await app.finish(page);
      assert.equal(app.kept.tokens.scope, "data:read data:write");
      // A refresh must not narrow the grant to what the SDK asked for.
      app.kept.tokens.access_token = "worn-out";
      const post = { collection: "posts", id: String(person.draft.id) };
      const saved = await agent.data("update_document", { ...post, data: { content: name } });
      assert.equal(saved.content, name);
      await assert.rejects(agent.text("delete_document", post), /data:delete/);
    });

    await t.test(`${name} refreshes a token that is refused, and carries on`, async (t) => {
      const { app, agent } = await authorize(t, bob, { sdk });
      // The second round proves that the rotated token works.
      for (const _ of [1, 2]) {
        const before = app.kept.tokens;
        app.kept.tokens = { ...before, access_token: "worn-out" };
        await assertSeesOnlyOwn(agent, bob);
        assert.notEqual(app.kept.tokens.refresh_token, before.refresh_token);
      }
    });
  }

  await t.test("the page says who asks for what, and where the access goes", async (t) => {
    const app = await startApp(t, server);
    const url = new URL(app.authorizationUrl);
    url.searchParams.set("scope", "data:read data:write:posts data:delete:posts");
    const page = await visit(t, url.href);
    assert.equal(await heading(page), "Let Notebook act as you?");
    const wishes = await page.getByRole("listitem").allInnerTexts();
    assert.match(wishes.join("\n"), /^Read .+\nAdd and change .*“posts”.*\nDelete .*“posts”.*$/);
    const text = await page.getByRole("main").innerText();
    assert.ok(text.includes(new URL(app.redirectUrl).host) && text.includes("unverified"), text);
    await inspect(page, "consent");
    await page.emulateMedia({ colorScheme: "dark" });
    await inspect(page, "consent-dark");
  });

  await t.test("a wrong password can be put right, and gives no account away", async (t) => {
    const { app, page } = await ask(t);
    await signIn(page, { ...bob, email: "nobody@example.com" });
    const forStranger = await alertIn(page);
    await signIn(page, { ...bob, password: "Not-the-one-1" });
    assert.equal(await alertIn(page), forStranger);
    assert.equal(await field(page, "Email address").inputValue(), bob.email);
    assert.equal(await field(page, "Password").inputValue(), "");
    await focused(field(page, "Password"));
    await inspect(page, "wrong-password");
    await signIn(page, bob);
    await assertSeesOnlyOwn(await app.finish(page), bob);
    assert.deepEqual(await page.context().cookies(), []);
  });

  await t.test("an address need not be ASCII", async (t) => {
    const person = await addPerson(server, "zoë", "bücher.example");
    await assertSeesOnlyOwn((await authorize(t, person)).agent, person);
  });

  await t.test("each code works once", async (t) => {
    const person = await addPerson(server, "edsger");
    const { spentCode, recoveryCodes } = await addAuthenticator(server, person);
    await authorize(t, person, { code: recoveryCodes[0] });
    const { app, page } = await ask(t);
    await signIn(page, person);
    await inspect(page, "code");
    assert.ok(!(await page.content()).includes(person.password));
    for (const code of [spentCode, recoveryCodes[0]]) {
      await submit(page, "Allow", { [CODE]: code });
      assert.match(await alertIn(page), /code/);
    }
    await inspect(page, "wrong-code");
    await submit(page, "Allow", { [CODE]: recoveryCodes[1].toLowerCase() });
    await assertSeesOnlyOwn(await app.finish(page), person);
  });

  await t.test("Deny gives no code, whether or not the form is filled in", async (t) => {
    for (const values of [{}, { "Email address": bob.email, Password: bob.password }]) {
      const { app, page } = await ask(t);
      await submit(page, "Deny", values);
      const answer = await app.answerIn(page);
      assert.deepEqual(
        ["error", "code", "iss"].map((name) => answer.get(name)),
        ["access_denied", null, server.origin],
      );
    }
  });

  await t.test("the keyboard is enough", async (t) => {
    const person = await addPerson(server, "barbara");
    const { nextCode } = await addAuthenticator(server, person);
    const { app, page } = await ask(t);
    for (const [control, keys] of [
      [field(page, "Email address"), person.email],
      [field(page, "Password"), person.password],
      [field(page, WRITE), ""],
      [field(page, DELETE), " "],
      [page.getByRole("button", { name: "Allow" }), ""],
      [page.getByRole("button", { name: "Deny" }), ""],
    ]) {
      await page.keyboard.press("Tab");
      await focused(control);
      await page.keyboard.type(keys);
    }
    for (const key of ["Shift+Tab", "Enter"]) await page.keyboard.press(key);
    await focused(field(page, CODE));
    await page.keyboard.type(`${nextCode}\n`);
    await assertSeesOnlyOwn(await app.finish(page), person);
    assert.match(app.kept.tokens.scope, /data:delete/);
  });

  await t.test("HTML in an app's name stays text, and a long name wraps", async (t) => {
    const name = `"></bdi><img src=x onerror=alert(1)><script>alert(2)</script>${"W".repeat(100)}`;
    const { page } = await ask(t, { client_name: name });
    assert.equal(await heading(page), `Let ${name} act as you?`);
    assert.equal(await page.locator("img, script").count(), 0);
    await inspect(page, "odd-name");
  });

  await t.test("another site cannot frame the page", async (t) => {
    const app = await startApp(t, server);
    const site = await listen(t, (_, response) => {
      response.setHeader("content-type", "text/html");
      response.end(`<iframe src="${app.authorizationUrl}"></iframe>`);
    });
    const page = await visit(t, site);
    assert.match((await complaints(page)).join("\n"), /frame-ancestors 'none'/);
    assert.equal(await page.frameLocator("iframe").getByLabel("Password").count(), 0);
  });

  await t.test("a redirect that the app has not registered is not followed", async (t) => {
    const app = await startApp(t, server);
    const url = new URL(app.authorizationUrl);
    url.searchParams.set("redirect_uri", `${app.redirectUrl}/elsewhere`);
    const page = await visit(t, url.href);
    assert.equal(page.url(), url.href);
    assert.match(await page.getByRole("main").innerText(), /has not registered/);
    await inspect(page, "unknown-redirect");
  });

  await t.test("a forgotten password is set by mail, which ends earlier access", async (t) => {
    const person = await addPerson(server, "alan");
    const { agent: earlier } = await authorize(t, person);
    const { app, page } = await ask(t);
    const [tab] = await Promise.all([
      page.context().waitForEvent("page"),
      page.getByRole("link", { name: "Set one by mail" }).click(),
    ]);
    await tab.waitForURL("**/forgot-password");
    await inspect(tab, "forgot-password");
    await submit(tab, "Send the link", { "Email address": person.email });
    assert.equal(await heading(tab), "Check your mail");
    await inspect(tab, "mail-sent");

    const [link, password] = [await resetLinkFor(server, person), "A-new-secret-2"];
    await tab.goto(link);
    await inspect(tab, "reset-password");
    await submit(tab, "Set the password", { "New password": "only small letters" });
    assert.match(await alertIn(tab), /digit/);
    await inspect(tab, "weak-password");
    await submit(tab, "Set the password", { "New password": password });
    assert.equal(await heading(tab), "Your password is set");
    await inspect(tab, "password-set");

    await tab.goto(link);
    assert.match(await alertIn(tab), /used already/);
    await focused(field(tab, "Email address"));
    await inspect(tab, "spent-link");

    await assert.rejects(earlier.client.listTools(), CURRENT_SDK.Unauthorized);
    await signIn(page, person);
    assert.match(await alertIn(page), /password/);
    await signIn(page, { ...person, password });
    await assertSeesOnlyOwn(await app.finish(page), person);
  });
});

/** The mail is sent after the reply, so that its timing gives no account away. */
async function resetLinkFor(server, { email }) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const { emails } = await server.api("/api/admin/dev/emails");
    const link = emails.find(({ to }) => to === email)?.text.match(/http\S+reset-password\S+/);
    if (link) return link[0];
    assert.ok(Date.now() < deadline, `No link was mailed to ${email}.`);
    await sleep(20);
  }
}
