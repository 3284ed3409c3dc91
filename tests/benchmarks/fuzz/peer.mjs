// Reads one stream a line, as a JSON list of hexadecimal reads, and prints what it holds.
import { createInterface } from "node:readline";
import { createParser } from "eventsource-parser";

for await (const line of createInterface({ input: process.stdin })) {
  const events = [];
  let retry = null;
  // The peer leaves the standard's last event id, which outlasts an event, to its caller.
  let lastId = "";
  const parser = createParser({
    onEvent: ({ data, event, id }) => events.push([data, event ?? "message", lastId, id !== undefined]),
    onId: (id) => (lastId = id),
    onRetry: (milliseconds) => (retry = String(milliseconds)),
  });
  // The peer drops a byte order mark itself, and the standard drops only one.
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  for (const read of JSON.parse(line)) {
    parser.feed(decoder.decode(Buffer.from(read, "hex"), { stream: true }));
  }
  console.log(JSON.stringify({ events, retry }));
}
