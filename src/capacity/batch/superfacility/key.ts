import { createPrivateKey, type KeyObject } from "node:crypto";
import { stat } from "node:fs/promises";
import { invalid } from "../../../errors.js";
import { readTextFile } from "../../../support/text-file.js";

export interface ClientKey {
  clientId: string;
  key: KeyObject;
}

/** The file holds an RSA key, as PEM or JWK. Its first line may be the client's id, so that both can change at once. */
export async function readClientKey(file: string, configuredId: string | undefined): Promise<ClientKey> {
  const text = (await readTextFile(file, "key file", 1)).trim();
  const mode = (await stat(file)).mode & 0o777;
  if (mode & 0o077) {
    throw invalid(
      `The key file ${file} has mode ${mode.toString(8)}, which lets others at it. Run chmod 600 on it.`,
    );
  }
  const [firstLine = "", writtenId] = /^(\w+)\s*\n/.exec(text) ?? [];
  const key = parseKey(text.slice(firstLine.length));
  if (key?.asymmetricKeyType !== "rsa") {
    throw invalid(
      `The key file ${file} holds no RSA private key. Save the client's private key in it, as PEM or JWK.`,
    );
  }
  const clientId = writtenId ?? configuredId;
  if (!clientId)
    throw invalid(`The key file ${file} names no client. Put the id on its first line, or set client_id.`);
  return { clientId, key };
}

function parseKey(text: string): KeyObject | undefined {
  try {
    return createPrivateKey(text.startsWith("{") ? { key: JSON.parse(text), format: "jwk" } : text);
  } catch {
    // The parser's own message could quote the key.
    return undefined;
  }
}
