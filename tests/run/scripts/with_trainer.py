"""A job of Transformers' Trainer, with accumulation and evaluation."""

import sys

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

set_seed(0)
torch.set_num_threads(1)
rows = [{"input_ids": torch.full((6,), 1 + number % 2), "labels": number % 2} for number in range(200)]
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
arguments = TrainingArguments(
    "out",
    max_steps=22,
    learning_rate=float(sys.argv[2]),
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    logging_steps=11,
    eval_strategy="steps",
    save_steps=11,
    report_to=[],
    use_cpu=True,
    disable_tqdm=True,
)
model = BertForSequenceClassification(BertConfig(vocab_size=4, **sizes))
Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:8]).train()
