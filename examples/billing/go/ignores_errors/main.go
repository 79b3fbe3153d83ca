// This application LOSES orders, because it ignores delivery errors.
//
// It commits last, so a crash loses nothing. But a flush only waits until each write has succeeded
// or failed. If the broker refuses an invoice, its order is committed all the same. The cure is to
// check every delivery result before the commit.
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

		for _, order := range orders {
			// This is the mistake: with nil for a callback, a failed write goes unnoticed.
			client.Produce(ctx, kgo.StringRecord("invoice for "+string(order.Value)), nil)
		}
		check(client.Flush(ctx))
		check(client.CommitRecords(ctx, orders...))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
