// Exactly once: each order gets one invoice, for readers that use read_committed.
//
// The invoices and the offsets of their orders are committed in one transaction, so both take
// effect or neither does. The offsets carry the group's metadata, so a copy that has lost its
// partitions cannot commit. Any error ends the program, for a supervisor to restart.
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
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(os.Getenv("KAFKA_BOOTSTRAP_SERVERS"), ",")...),
		kgo.ConsumerGroup("billing"),
		kgo.ConsumeTopics("orders"),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.DefaultProduceTopic("invoices"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// The id stays the same across restarts. Copies that run side by side need one each.
		kgo.TransactionalID("billing-1"),
	)
	check(err)
	// Asking for the producer id aborts what the last run left open. Otherwise the consumer could
	// wait for that transaction's offsets until it timed out.
	_, _, err = session.Client().ProducerID(ctx)
	check(err)

	for {
		fetches := session.PollFetches(ctx)
		check(fetches.Err())
		orders := fetches.Records()
		if len(orders) == 0 {
			continue
		}

		check(session.Begin())
		var invoices []*kgo.Record
		for _, order := range orders {
			invoices = append(invoices, kgo.StringRecord("invoice for "+string(order.Value)))
		}
		check(session.ProduceSync(ctx, invoices...).FirstErr())
		// After a rebalance, End aborts instead, and rewinds the consumer to the committed offsets.
		_, err = session.End(ctx, kgo.TryCommit)
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
