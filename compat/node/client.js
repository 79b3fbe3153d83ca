// This kafkajs client takes the arguments of ../go/main.go, without LIBRARY.
const { readFileSync } = require("node:fs");
const { Kafka, logLevel } = require("kafkajs");

const [action, servers, topic, groupId, count] = process.argv.slice(2);
const kafka = new Kafka({ brokers: servers.split(","), logLevel: logLevel.NOTHING });

async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  const lines = readFileSync(0, "utf8").split("\n").filter(Boolean);
  await producer.send({ topic, messages: lines.map((value) => ({ value })) });
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  let left = Number(count);
  await new Promise((finish, fail) => {
    const eachMessage = async ({ partition, message }) => {
      if (left === 0) return;
      console.log(message.value.toString());
      if (--left > 0) return;
      await consumer.commitOffsets([{ topic, partition, offset: `${Number(message.offset) + 1}` }]);
      finish();
    };
    consumer.run({ autoCommit: false, eachMessage }).catch(fail);
  });
  await consumer.disconnect();
}

(action === "produce" ? produce : consume)();
