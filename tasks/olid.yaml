# OffensEval: is a tweet offensive, is the offence targeted, and at whom?
version: 1
reader: olid
text: tweet
cleaning: [emoji_to_words, collapse_mentions]
targets:
  subtask_a:
    labels: [NOT, OFF]
  subtask_b:
    labels: [TIN, UNT]
    missing: [NULL]
    parent: subtask_a
    when: [OFF]
  subtask_c:
    labels: [IND, GRP, OTH]
    missing: [NULL]
    parent: subtask_b
    when: [TIN]
