# Confidences for the fields of a small model's own JSON. The schemas are model-written from the sets' slot names.
study: json_fields
model: HuggingFaceTB/SmolLM2-135M-Instruct
timed_rows: 32
sets:
  E2E:
    file: extraction/e2e.jsonl
    rows: 200
    schema:
      type: object
      required: [name]
      properties:
        name: {type: string}
        eatType: {enum: [coffee shop, restaurant, pub]}
        food: {enum: [Chinese, English, French, Japanese, Italian, Indian, Fast food]}
        priceRange: {enum: [cheap, moderate, high, less than £20, £20-25, more than £30]}
        customer rating: {enum: [low, average, high, 1 out of 5, 3 out of 5, 5 out of 5]}
        area: {enum: [riverside, city centre]}
        familyFriendly: {enum: ["yes", "no"]}
        near: {type: string}
  AddToPlaylist:
    file: extraction/snips.jsonl
    where: {intent: AddToPlaylist}
    rows: 80
    schema:
      type: object
      properties:
        music_item: {type: string, description: kind of item}
        artist: {type: string, description: musician}
        entity_name: {type: string, description: title of the song or album}
        playlist_owner: {type: string, description: whose playlist}
        playlist: {type: string, description: name of the playlist}
  RateBook:
    file: extraction/snips.jsonl
    where: {intent: RateBook}
    rows: 80
    schema:
      type: object
      properties:
        object_name: {type: string, description: title of the book}
        object_select: {type: string, description: this or current}
        object_type: {type: string, description: kind of work}
        object_part_of_series_type: {type: string, description: kind of series}
        rating_value: {type: string, description: the rating}
        best_rating: {type: string, description: the highest rating}
        rating_unit: {type: string, description: stars or points}
  GetWeather:
    file: extraction/snips.jsonl
    where: {intent: GetWeather}
    rows: 80
    schema:
      type: object
      properties:
        city: {type: string, description: town}
        state: {type: string, description: US state}
        country: {type: string, description: nation}
        geographic_poi: {type: string, description: park or landmark}
        current_location: {type: string, description: word for where the speaker is}
        spatial_relation: {type: string, description: how near}
        timeRange: {type: string, description: when}
        condition_description: {type: string, description: kind of weather}
        condition_temperature: {type: string, description: hot or cold}
  SearchScreeningEvent:
    file: extraction/snips.jsonl
    where: {intent: SearchScreeningEvent}
    rows: 80
    schema:
      type: object
      properties:
        movie_name: {type: string, description: title of the film}
        movie_type: {type: string, description: kind of films}
        object_type: {type: string, description: schedule or times}
        location_name: {type: string, description: name of the cinema}
        object_location_type: {type: string, description: kind of venue}
        spatial_relation: {type: string, description: how near}
        timeRange: {type: string, description: when}
