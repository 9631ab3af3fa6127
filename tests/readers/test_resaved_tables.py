"""Harness CSVs that a spreadsheet has saved again."""

import csv
import re

import pytest

from tests.support.project import format_csv
from tests.support.reading import ReaderSession
from validator.readers.errors import BadOutputError, WrongResultError

TABLES = {
    "triton": "N,p,Ours (GB/s)\n64.000000,0.5,1050.25\n128.000000,0.5,1.125\n",
    "flashinfer": "routine,median_time,backend,causal,eps\nmm,1.125,a,True,\nmm,0.25,b,False,\n",
    "cutlass": "Provider,Operation,Disposition,Status,m,Bytes,Runtime\n"
    "CUTLASS,a,passed,success,8,9,1.125\nCUTLASS,b,passed,success,8,9,0.25\n",
    "liger": "kernel_name,kernel_provider,metric_name,metric_unit,x_name,x_value,y_value_50\n"
    "norm,liger,speed,ms,H,8,1.125\nnorm,liger,speed,ms,H,16,0.25\n",
    "tritonbench": "x,a-latency,a-accuracy\n8,1.125,1.0\n16,0.25,1.0\naverage,0.6875,1.0\n",
}


def localize_rows(rows):
    return [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


WRITERS = {
    "semicolons": lambda rows: format_csv(localize_rows(rows), delimiter=";"),
    "quoted decimal commas": lambda rows: format_csv(localize_rows(rows)),
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "byte-order mark and CRLF": lambda rows: "\ufeff" + format_csv(rows, lineterminator="\r\n"),
    "title": lambda rows: "sep=,\nResults, final\n,,\n" + format_csv(rows),
    "empty cells": lambda rows: format_csv(rows).replace("\n", ",,\n,,,\n"),
    "index": lambda rows: format_csv([index or "", *row] for index, row in enumerate(rows)),
    "no final newline": lambda rows: format_csv(rows).rstrip(),
    "booleans": lambda rows: format_csv(rows).replace("True", "TRUE").replace("False", "FALSE"),
    "grouping": lambda rows: format_csv(rows).replace("1050.25", '"1,050.25"'),
}


@pytest.mark.parametrize("write_rows", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_a_saved_copy_reads_as_the_original(text, write_rows):
    saved = write_rows(list(csv.reader(text.splitlines())))
    assert ReaderSession().read(file=saved) == ReaderSession().read(file=text)


def test_added_rows_and_columns_are_not_cases():
    text = "N,Ours (ms),Remarks\n-,ms,\n8,1.25,ok\n16,2.25,\nTotal,3.5,\n"
    assert ReaderSession().read(file=text) == {
        "Ours N=8": ("ms", [1.25]),
        "Ours N=16": ("ms", [2.25]),
    }


def test_an_ambiguous_value_is_named():
    with pytest.raises(BadOutputError, match=r"Ours \(ms\).*'1\.050'"):
        ReaderSession().read(file="N;Ours (ms)\n1;1.050\n2;950\n")


def test_a_mismatch_of_a_selected_flashinfer_backend_fails_the_baseline():
    stdout = "[ERROR] Output tensor mismatch from backend a: 3/64 elements differ\n"
    with pytest.raises(WrongResultError):
        ReaderSession().read(stdout, TABLES["flashinfer"])
    assert len(ReaderSession(cases="b:*").read(stdout, TABLES["flashinfer"])) == 1
