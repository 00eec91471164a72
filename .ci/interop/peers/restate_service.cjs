// A Restate service whose job notes in jobs.log that it ran, and returns its input.
const { appendFileSync } = require("node:fs");
const { createServer } = require("node:http2");
const restate = require("@restatedev/restate-sdk");

const sheets = restate.service({
  name: "sheets",
  handlers: {
    export: async (context, input) => {
      appendFileSync("jobs.log", `${context.request().id} ${input.sheet}\n`);
      return input;
    },
  },
});

createServer(restate.createEndpointHandler({ services: [sheets] })).listen(process.env.PORT, "127.0.0.1");
