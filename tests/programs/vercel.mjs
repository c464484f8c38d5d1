// Three questions about one manual, through the Vercel AI SDK with its default settings.
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const [vendor, name] = process.argv.slice(2);
const model = { anthropic, openai }[vendor](name);
const system = Array.from({ length: 400 }, (_, n) => `Rule ${n}: answer with care.`).join("\n");

for (const [number, call] of [generateText, streamText, generateText].entries()) {
  const result = await call({ model, system, prompt: `Where is order ${number}?`, maxRetries: 0 });
  console.log(await result.text);
}
