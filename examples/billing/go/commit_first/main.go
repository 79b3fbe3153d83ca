// This application LOSES orders, because it commits before it writes.
//
// The commit tells Kafka that the orders are done. After a crash or a failed write, the next run
// starts behind them, and they never get an invoice. The cure is to commit last. Any error ends
// the program, for a supervisor to restart.
package main

import (
	"context"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	ctx := context.Background()
	// franz-go uses acks=all and idempotence by default.
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(os.Getenv("KAFKA_BOOTSTRAP_SERVERS"), ",")...),
		kgo.ConsumerGroup("billing"),
		kgo.ConsumeTopics("orders"),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.DefaultProduceTopic("invoices"),
		kgo.DisableAutoCommit(),
	)
	check(err)

	for {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		orders := fetches.Records()
		if len(orders) == 0 {
			continue
		}

		check(client.CommitRecords(ctx, orders...)) // This is the mistake: nothing is written yet.
		var invoices []*kgo.Record
		for _, order := range orders {
			invoices = append(invoices, kgo.StringRecord("invoice for "+string(order.Value)))
		}
		check(client.ProduceSync(ctx, invoices...).FirstErr())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
