"""Did a change make it slower, and is it within budget?"""
