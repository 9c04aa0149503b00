"""Reads {"language", "passages", "questions"} as JSON, and prints the five best passages for each, by bm25s."""

import json
import sys

import bm25s
import Stemmer

given = json.load(sys.stdin)


def words(texts):
    """With the library's stemmer for the language, or the usual word splitter where there are no spaces."""
    if given["language"] == "chinese":
        import jieba

        return [[word for word in jieba.cut_for_search(text.lower()) if word.isalnum()] for text in texts]
    if given["language"] == "thai":
        from pythainlp import word_tokenize

        return [word_tokenize(text.lower(), keep_whitespace=False) for text in texts]
    stopwords = given["language"] if given["language"] in ("english", "russian") else []
    return bm25s.tokenize(texts, stopwords=stopwords, stemmer=Stemmer.Stemmer(given["language"]), return_ids=False)


index = bm25s.BM25()
index.index(words(given["passages"]))
json.dump(index.retrieve(words(given["questions"]), k=5)[0].tolist(), sys.stdout)
