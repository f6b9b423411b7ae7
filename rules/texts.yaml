# The built-in texts of --deep, and those on which embedders, rerankers and classifiers are compared.
# Peaks depend on the kind of text, on its first token and on its length, so all three vary.

texts:
  long story: |
    Marta Okonedo had kept the lighthouse for nineteen years when the letter came. It said, in three polite paragraphs, that the lamp would be run by a computer from the first of October, and that the cottage would be sold. She read it twice, put it under the sugar bowl, and went up the hundred and twelve steps to clean the glass, because it was Tuesday.

    From the gallery she could see most of what she knew. To the north lay the reef, which showed only as a change in the colour of the water. To the east was the village, with its two streets and its one bus, and behind it the hill where her father had failed, for thirty years, to grow apples. The sea was flat that morning. A trawler was coming in early, low in the water, with a cloud of gulls behind it.

    "You could come and live with us," her brother said on the telephone that evening. "There's the room over the garage."

    "I have seen the room over the garage."

    "Then what will you do?"

    She said that she would think about it, and she did, mostly at night, while the beam went round. She was fifty-eight. She could mend a generator, splice a rope, and tell from the smell of the air when fog was an hour away, and she doubted that anyone in the city was looking for these things. She had saved a little money, having had nowhere to spend it.

    In August an engineer came to measure the lamp room. He was young and seasick, and his name was Tomas. He apologised for everything, including the weather. Marta gave him soup, and then, since he seemed to be really interested, she showed him the logbooks. There were sixty-four of them, going back to 1871, and every keeper had written down the same things: the wind, the pressure, the ships that passed, the oil that was burned. But in the margins they had written other things too. One had counted the swallows each spring. One had noted the first day on which the pond froze. Marta herself had recorded the temperature of the sea, every morning at seven, with a bucket and a kitchen thermometer.

    Tomas stopped eating. He asked whether there were any gaps. She said that there were four days in 1918, when the keeper had influenza, and one in 1953, when the bucket was washed away. He asked whether anyone had ever copied the figures. She said that no one had ever asked.

    He missed the last bus, and slept on the sofa. In the morning he photographed two hundred pages, and a week later a woman rang from the university, speaking very fast. It appeared that there were only three such records in the whole of the northern ocean, and that the other two had ended long ago. It appeared that a measurement is worth far more if it is made in the same place, in the same way, by someone who does not mind getting up. The woman could not offer much of a salary. She wondered, however, whether the cottage might be rented.

    On the first of October the computer lit the lamp at 6:42 in the evening, which Marta thought was two minutes late. She wrote that in the margin. The next morning she went down to the rocks with the bucket, as usual. The water was 13.5 degrees, which was warm for the time of year, and half a degree warmer than on the same day in any of the sixty-four books. She stood there for a while, with the thermometer in her hand, and then she lowered the bucket again, to be sure.
  news report: >-
    Officials said on Monday that the bridge would stay closed for at least six weeks, after inspectors found cracks in
    two of its steel supports. About 40,000 vehicles cross it each day. The mayor promised extra buses, but shop owners
    on the east bank warned that they could not survive a long detour.
  request for a summary: >-
    summarize: The committee met for three hours to discuss the new hospital. Several members argued that the site was
    too far from the railway station, while others pointed out that land in the centre would cost twice as much. In the
    end they agreed to ask for a second study, which is due in March, and to hold a public meeting before any vote.
  request for a translation: >-
    translate English to French: Our train was delayed by snow, so we spent the night in a small hotel near the border.
    The owner gave us hot soup and refused to take any money for it.
  passage about biology: >-
    Photosynthesis is the process by which plants turn light into chemical energy. It takes place in the chloroplasts,
    where water is split and oxygen is released. The sugar that results feeds the plant, and in the end nearly every
    animal on Earth.
  passage about history: >-
    In the fourteenth century, the plague reached the ports of the Mediterranean and spread inland along the trade
    routes. So many workers died that wages rose sharply, and landlords who tried to forbid this by law soon faced revolts.
  passage about money: >-
    When a central bank raises interest rates, borrowing becomes more expensive, and households tend to spend less.
    Prices then rise more slowly. However, the effect can take a year or more to appear, which makes it easy to do too much.
  contract: >-
    7.2 The Tenant shall not, without the prior written consent of the Landlord, assign or sublet the Premises or any
    part thereof. Any notice under this Agreement must be delivered no later than thirty (30) days before the end of the Term.
  medical note: >-
    Patient is a 67-year-old man with type 2 diabetes, presenting with chest pain for 2 days. BP 148/92, pulse 88.
    ECG shows no acute changes. Plan: aspirin 81 mg daily, repeat troponin in 6 hours, refer to cardiology.
  recipe: >-
    Heat the oil in a large pan and fry the onions until they are soft. Add the garlic, the tomatoes and a pinch of
    salt, and let everything simmer for twenty minutes. Meanwhile, boil the pasta, and keep a cup of its water.
  review: >-
    I really wanted to like these headphones, but after two weeks the left side stopped working and nobody answered my
    emails. The sound was great while it lasted. Honestly? Save your money, or buy the older model.
  email: |
    Dear Ms. Alvarez,

    Thank you for your quick reply. I have attached the revised budget, and I would be glad to discuss it on Thursday afternoon.

    Kind regards,
    Daniel
  poem: |
    the kettle ticks, the window pales,
    a blackbird tries its only tune;
    and somewhere out beyond the rails
    a fox walks home beneath the moon
  proof: >-
    Suppose that $\sqrt{2} = p/q$ in lowest terms. Then $p^2 = 2q^2$, so $p$ is even. Writing $p = 2k$ gives
    $q^2 = 2k^2$, and hence $q$ is even too, which is a contradiction.
  question with a passage: >-
    question: Who repaired the clock? context: The clock in the market square had been silent for a decade, until a
    retired teacher named Ruth Adler took it apart, cleaned every wheel and set it going again in time for the new year.
  C code: |
    #include <stddef.h>

    size_t count_words(const char *text) {
        size_t words = 0;
        for (int inside = 0; *text; text++) {
            if (*text != ' ' && !inside) words++;
            inside = *text != ' ';
        }
        return words;
    }
  JavaScript code: |
    async function loadOrders(userId) {
      const response = await fetch(`/api/users/${userId}/orders`);
      if (!response.ok) throw new Error(response.statusText);
      return (await response.json()).filter((order) => order.total > 0);
    }
  SQL query: |
    SELECT city, COUNT(*) AS customers, AVG(age)
    FROM people WHERE joined >= '2021-01-01'
    GROUP BY city HAVING COUNT(*) > 10 ORDER BY customers DESC;
  web page: |
    <ul class="menu">
      <li><a href="/home">Home</a></li>
      <li><a href="/contact" title="Write to us">Contact</a></li>
    </ul>
  log file: |
    [03:14:07] WARN pool-2 retrying request 8f3a (attempt 2 of 5)
    [03:14:09] ERROR pool-2 timeout after 2000 ms: connection reset by peer
  Italian and Portuguese text: >-
    La nonna preparava il pane ogni sabato, e tutta la casa profumava di farina. No domingo fomos à praia, mas começou a
    chover e voltámos cedo para casa.
  Korean and Turkish text: 내일은 날씨가 좋으면 공원에 가고 싶어요. Kardeşim her sabah okula bisikletle gidiyor.

# The user speaks first, and then they take turns.
chats:
  chat about a sum:
    - A shop sells pens at 3 for $2. How much do 18 pens cost? Think step by step.
    - There are 18 / 3 = 6 groups of three pens. Each group costs $2, so the total is 6 × 2 = **$12**.
  chat about code:
    - Write a Python function that checks whether a word is a palindrome.
    - |-
      ```python
      def is_palindrome(word: str) -> bool:
          letters = word.lower()
          return letters == letters[::-1]
      ```
      It compares the word with its reverse, and ignores case.
  chat about a journey:
    - I have two days in Lisbon. What should I see?
    - |-
      Here is a simple plan:

      1. Walk through the old town, and climb to the castle for the view.
      2. Take the tram to the river, and try the custard tarts.
    - ¿Puedes decirlo en español?
    - Claro. El primer día, pasea por el casco antiguo. El segundo, toma el tranvía hasta el río.

# Questions, each with the passage that answers it.
answers:
  How long should I boil an egg?: An egg is hard after about nine minutes in boiling water.
  Why do cats purr?: Cats purr when they are content, and sometimes to calm themselves.
  What is the capital of Japan?: Tokyo is the capital and the largest city of Japan.
  How do I reset my password?: Click the link on the login page, and we will email you a new password.
  Who won the football match?: The home team won the match by two goals to one.
  When should I plant tomatoes?: Plant tomato seedlings in late spring, after the last frost.
  What causes inflation?: Prices rise when the demand for goods grows faster than their supply.
  How far away is the Moon?: The Moon orbits the Earth at about 384,000 kilometres.

opinions:
  - This is the best film that I have seen in years.
  - The food was cold, and the waiter was rude to us.
  - What a wonderful surprise, thank you so much!
  - I hate this phone, and I want my money back.
