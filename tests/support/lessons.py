"""A custom lesson, with markup and non-ASCII text. It needs cat.jpg in its directory."""

CUSTOM_LESSON = """---
title: Café <b>cats</b>
experiments:
  - button: Go
    photo: cat.jpg
    recipe: {model: mobilenetv3, epsilon: 2}
---
## Question
Is a café’s “cat” safe? <script>alert(1)</script> ![x](http://127.0.0.1:1/x.png)

## Predict
Yes or no?

## Explanation
No.

---
Not at all.
"""  # noqa: RUF001
