// Run by test_routes.py. Writes a reply twice: whole, and from a stream.
import { Client } from "../../clients/javascript/index.js";

const client = new Client(process.env.SERVER_URL);
const messages = [{ role: "user", content: process.env.ASKED }], fields = { max_tokens: 12, seed: 5 };
process.stdout.write((await client.chat(messages, fields)).choices[0].message.content);
for await (const chunk of client.chatStream(messages, fields)) process.stdout.write(chunk.choices[0].delta.content ?? "");
