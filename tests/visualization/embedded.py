import json
import re


def data_of(page):
    """What a report's scripts read."""
    return json.loads(re.search(r'<script[^>]*type="application/json"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
