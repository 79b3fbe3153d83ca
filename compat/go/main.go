// Produces or consumes with franz-go or sarama:
//
//	client LIBRARY produce SERVERS TOPIC        one record for each line of standard input
//	client LIBRARY consume SERVERS TOPIC GROUP COUNT   prints COUNT records, and commits them
//	client franz-go relay SERVERS PROTOCOL       copies "in" to "out" in transactions
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func eachLine(send func(string)) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		send(lines.Text())
	}
}

func franzProduce(servers []string, topic string) {
	client := must(kgo.NewClient(kgo.SeedBrokers(servers...), kgo.DefaultProduceTopic(topic)))
	defer client.Close()
	eachLine(func(line string) {
		check(client.ProduceSync(context.Background(), kgo.StringRecord(line)).FirstErr())
	})
}

func franzConsume(servers []string, topic, group string, count int) {
	client := must(kgo.NewClient(kgo.SeedBrokers(servers...), kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(group), kgo.DisableAutoCommit()))
	defer client.Close()
	for count > 0 {
		records := client.PollRecords(context.Background(), count).Records()
		for _, record := range records {
			fmt.Println(string(record.Value))
		}
		check(client.CommitRecords(context.Background(), records...))
		count -= len(records)
	}
}

func franzRelay(servers []string, protocol string) {
	ctx := context.Background()
	options := []kgo.Opt{kgo.SeedBrokers(servers...), kgo.ConsumeTopics("in"),
		kgo.DefaultProduceTopic("out"), kgo.ConsumerGroup("relay"), kgo.TransactionalID("relay"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.SessionTimeout(3 * time.Second), kgo.HeartbeatInterval(300 * time.Millisecond)}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	session := must(kgo.NewGroupTransactSession(options...))
	// Ends what the last process left open, or its offsets would stay unstable until they time out.
	_, _, err := session.Client().ProducerID(ctx)
	check(err)
	for {
		records := session.PollRecords(ctx, 20).Records()
		check(session.Begin())
		var results []*kgo.Record
		for _, record := range records {
			results = append(results, kgo.KeySliceRecord(record.Key, record.Value))
		}
		check(session.ProduceSync(ctx, results...).FirstErr())
		time.Sleep(50 * time.Millisecond) // Its work.
		must(session.End(ctx, kgo.TryCommit))
	}
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return config
}

func saramaProduce(servers []string, topic string) {
	producer := must(sarama.NewSyncProducer(servers, saramaConfig()))
	defer producer.Close()
	eachLine(func(line string) {
		message := sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(line)}
		_, _, err := producer.SendMessage(&message)
		check(err)
	})
}

// Reads a topic with one partition.
type reader struct{ left int }

func (*reader) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*reader) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (r *reader) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	for message := range c.Messages() {
		fmt.Println(string(message.Value))
		s.MarkMessage(message, "")
		if r.left--; r.left == 0 {
			break
		}
	}
	s.Commit()
	return nil
}

func saramaConsume(servers []string, topic, group string, count int) {
	consumer := must(sarama.NewConsumerGroup(servers, group, saramaConfig()))
	defer consumer.Close()
	for r := (&reader{count}); r.left > 0; {
		check(consumer.Consume(context.Background(), []string{topic}, r))
	}
}

func main() {
	library, servers, topic := os.Args[1], strings.Split(os.Args[3], ","), os.Args[4]
	produce, consume := franzProduce, franzConsume
	if library == "sarama" {
		produce, consume = saramaProduce, saramaConsume
	}
	if os.Args[2] == "relay" {
		franzRelay(servers, os.Args[4])
	} else if os.Args[2] == "produce" {
		produce(servers, topic)
	} else {
		consume(servers, topic, os.Args[5], must(strconv.Atoi(os.Args[6])))
	}
}
