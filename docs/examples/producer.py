import json
import sys

from kafka import KafkaProducer

bootstrap, prefix = sys.argv[1:]
producer = KafkaProducer(bootstrap_servers=bootstrap)
answer = {"entity": "Q42", "slot": "per:city_of_birth", "filler": "Cambridge", "system": "north"}
producer.send(f"{prefix}.answers", json.dumps(answer).encode()).get(timeout=30)
producer.close()
