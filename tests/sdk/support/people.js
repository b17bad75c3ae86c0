// Accounts, made through the server's own API.

import { createHmac } from "node:crypto";

const BASE32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const STEP_MS = 30_000;

/** An ordinary person with one draft, which the blog's policies show to nobody else. */
export async function addPerson(server, name, domain = "example.com") {
  const login = { email: `${name}@${domain}`, password: `Secret-of-${name}-1` };
  await server.api("/api/admin/users", { body: login });
  const { user, tokens } = await server.api("/api/auth/login", { body: login });
  const token = tokens.accessToken;
  const draft = await server.api("/api/data/posts", { body: { title: `By ${name}` }, token });
  return { ...login, uid: user.uid, token, draft };
}

/** Gives a person an authenticator. `spentCode` confirmed it, and `nextCode` is good for a minute. */
export async function addAuthenticator(server, { token }) {
  const enrolment = await server.api("/api/auth/mfa/enroll", { body: {}, token });
  const { factor, totp, recoveryCodes } = enrolment;
  // The server takes each step once, and allows one step of drift. So nothing waits for the clock.
  const step = Math.floor(Date.now() / STEP_MS);
  const [spentCode, nextCode] = [step, step + 1].map((each) => codeAt(totp.secret, each));
  const body = { factorId: factor.id, code: spentCode };
  await server.api("/api/auth/mfa/verify", { body, token });
  return { spentCode, nextCode, recoveryCodes };
}

/** RFC 6238, with SHA-1 and six digits. */
function codeAt(secret, step) {
  const bits = [...secret].map((letter) => BASE32.indexOf(letter).toString(2).padStart(5, "0"));
  const key = Buffer.from(
    bits
      .join("")
      .match(/.{8}/g)
      .map((byte) => Number.parseInt(byte, 2)),
  );
  const counter = Buffer.alloc(8);
  counter.writeBigUInt64BE(BigInt(step));
  const digest = createHmac("sha1", key).update(counter).digest();
  const number = digest.readUInt32BE(digest.at(-1) & 0xf) & 0x7fffffff;
  return String(number % 1e6).padStart(6, "0");
}
