// At least once: no order is lost, but one may be invoiced twice.
//
// The offsets are committed only when every invoice is known to be written. A crash between the
// write and the commit makes the next run read those orders again. Any error ends the program, for
// a supervisor to restart.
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

		var invoices []*kgo.Record
		for _, order := range orders {
			invoices = append(invoices, kgo.StringRecord("invoice for "+string(order.Value)))
		}
		check(client.ProduceSync(ctx, invoices...).FirstErr())
		check(client.CommitRecords(ctx, orders...))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
